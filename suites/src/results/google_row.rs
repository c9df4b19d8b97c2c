//! One element of Google Benchmark's `benchmarks` array.
//!
//! The library writes a case's counters into the same object as its own fields, after them, so a
//! key can come twice. A counter is always a number.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::Value;

use super::{LIBRARY_VERSION, RUN_OPTIONS, json::Number};

/// Keys of a result's details that a counter must not take.
const RESERVED: [&str; 3] = ["label", LIBRARY_VERSION, RUN_OPTIONS];

/// One repetition of a case, or a statistic of its repetitions.
#[derive(Default)]
pub struct Run {
    pub name: String,
    pub run_name: Option<String>,
    pub run_type: Option<String>,
    pub aggregate_name: Option<String>,
    pub family_index: Option<i64>,
    pub instance_index: Option<i64>,
    pub repetition_index: Option<i64>,
    pub real_time: Option<Number>,
    pub cpu_time: Option<Number>,
    pub time_unit: Option<String>,
    /// The message of `SkipWithError`.
    pub error: Option<String>,
    /// The message of `SkipWithMessage`.
    pub skip: Option<String>,
    /// Whether the row is a fitted complexity, which has no time.
    pub is_complexity: bool,
    /// The label, the iterations and the counters. A counter whose name is taken is `counter.NAME`.
    pub details: BTreeMap<String, String>,
}

/// An object's members in the file's order, with repeated keys.
struct Members(Vec<(String, Value)>);

impl Members {
    /// Removes the first member called `key` that `convert` accepts.
    fn take<T>(&mut self, key: &str, convert: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let named = self.0.iter().enumerate().filter(|(_, (name, _))| name == key);
        let (at, value) = named.into_iter().find_map(|(at, (_, raw))| Some((at, convert(raw)?)))?;
        self.0.remove(at);
        Some(value)
    }

    /// A counter that is not finite reads as an empty string, so those are passed over.
    fn text(&mut self, key: &str) -> Option<String> {
        self.take(key, |value| value.as_str().filter(|text| !text.is_empty()).map(String::from))
    }

    fn number(&mut self, key: &str) -> Option<Number> {
        self.take(key, |value| Some(Number::from(value)))
    }

    /// Old releases lack these fields. Counters come after `time_unit`, and never as integers.
    fn index(&mut self, key: &str) -> Option<i64> {
        let place = |key| self.0.iter().position(|(name, _)| name == key);
        let at = place(key)?;
        if !self.0[at].1.is_i64() && place("time_unit").is_some_and(|unit| unit < at) {
            return None;
        }
        self.number(key).map(|number| number.0 as i64)
    }

    fn message_if(&mut self, flag: &str, message: &str) -> Option<String> {
        let is_set = self.take(flag, Value::as_bool)?;
        is_set.then(|| self.text(message).unwrap_or_else(|| flag.to_owned()))
    }

    fn into_run(mut self) -> Option<Run> {
        let mut run = Run {
            family_index: self.index("family_index"),
            instance_index: self.index("per_family_instance_index"),
            repetition_index: self.index("repetition_index"),
            run_name: self.text("run_name"),
            run_type: self.text("run_type"),
            aggregate_name: self.text("aggregate_name"),
            real_time: self.number("real_time"),
            cpu_time: self.number("cpu_time"),
            error: self.message_if("error_occurred", "error_message"),
            skip: self.message_if("skipped", "skip_message"),
            ..Run::default()
        };
        let had_field = ["repetitions", "threads"].map(|key| (key, self.index(key).is_some()));
        run.time_unit = self.text("time_unit");
        // A tool that saved the file again has kept only the last of two members called `name`.
        run.name = self.text("name").or_else(|| run.run_name.clone())?;
        run.is_complexity =
            run.real_time.is_none() && self.0.iter().any(|(key, _)| key == "big_o" || key == "rms");
        if let Some(label) = self.text("label") {
            run.details.insert("label".into(), label);
        }
        for (key, value) in self.0 {
            let Some(number) = value.as_f64() else { continue };
            let is_taken = RESERVED.contains(&key.as_str())
                || had_field.contains(&(key.as_str(), true))
                || run.details.contains_key(&key);
            let key = if is_taken { format!("counter.{key}") } else { key };
            run.details.insert(key, number.to_string());
        }
        Some(run)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Run, D::Error> {
        deserializer.deserialize_map(RunVisitor)
    }
}

struct RunVisitor;

impl<'de> Visitor<'de> for RunVisitor {
    type Value = Run;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a benchmark's row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Run, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Members(members).into_run().ok_or_else(|| A::Error::missing_field("name"))
    }
}
