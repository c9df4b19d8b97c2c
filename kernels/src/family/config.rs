//! A kernel's configuration, as the tuning table spells it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use toml::Value;

/// Named settings such as `bs` and `ipt`.
#[derive(Debug, Clone, Default, PartialEq, serde::Deserialize)]
pub struct Config(BTreeMap<String, Value>);

impl Config {
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.insert(key.to_owned(), value.into());
        self
    }

    /// A setting that is a positive whole number.
    pub fn number(&self, key: &str) -> Result<u32> {
        let value = self.value(key)?;
        let number = value.as_integer().and_then(|number| u32::try_from(number).ok());
        number
            .filter(|&number| number > 0)
            .with_context(|| format!("the setting `{key}` must be a positive integer, not {value}"))
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        let value = self.value(key)?;
        value.as_str().with_context(|| format!("the setting `{key}` must be text, not {value}"))
    }

    pub(crate) fn value(&self, key: &str) -> Result<&Value> {
        self.0.get(key).with_context(|| format!("the tuning table has no setting `{key}`"))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The settings as a case id spells them: text has no quotes.
    pub(crate) fn spelt(&self) -> impl Iterator<Item = (&str, String)> {
        self.iter().map(|(key, v)| (key, v.as_str().map_or_else(|| v.to_string(), str::to_owned)))
    }

    /// The settings as TOML literals.
    pub(crate) fn literals(&self) -> BTreeMap<String, String> {
        self.iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
    }
}
