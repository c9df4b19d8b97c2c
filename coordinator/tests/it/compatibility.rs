//! What a program could rely on in the last release is still there, with the same number and type.
//!
//! Each test describes one part of today's interface as lines of text, and looks for every line of the
//! release's list among them. So additions pass, and a removal or a change fails.
//!
//! To make a release's lists, put its three binaries and the `descriptors.bin` of its `proto` crate in
//! a folder, and run these tests with `PRIMFLEET_DESCRIBE` naming it. The lists are written to
//! `target/tmp/interface`.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use polars_io::prelude::{ParquetReader, SerReader};
use primfleet_suites::config::Config;
use prost::Message;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorSet, field_descriptor_proto::Label,
};
use regex::Regex;
use serde_json::Value;

use crate::support::{Ran, SCRIPTED_SUITE, Scratch};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/release-2ab6e91");

type Lines = BTreeSet<String>;

#[track_caller]
fn assert_keeps(list: &str, today: &Lines) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("interface");
    fs::create_dir_all(&folder).unwrap();
    let written = folder.join(list);
    fs::write(&written, String::from_iter(today.iter().map(|line| format!("{line}\n")))).unwrap();

    let released = fs::read_to_string(Path::new(RELEASE).join(list)).unwrap();
    assert!(!released.is_empty(), "{list} is empty");
    let lost: Vec<&str> = released.lines().filter(|line| !today.contains(*line)).collect();
    assert!(lost.is_empty(), "{} lacks:\n{}", written.display(), lost.join("\n"));
}

/// A file of the build that `PRIMFLEET_DESCRIBE` names, if it is set.
fn of_other_build(name: &str) -> Option<PathBuf> {
    env::var_os("PRIMFLEET_DESCRIBE").map(|folder| Path::new(&folder).join(name))
}

fn run(scratch: &Scratch, binary: &str, args: &[&str]) -> Ran {
    let mut command = scratch.command(binary, args);
    if let Some(program) = of_other_build(binary) {
        command = Command::new(program);
        command.args(args).current_dir(scratch.path("")).env("PRIMFLEET_SOFTWARE", "1");
    }
    command.env("PRIMFLEET_BACKEND", "vulkan").env("PRIMFLEET_ARCH", "software");
    Ran::of(command.env("PRIMFLEET_CACHE_DIR", scratch.path("cache")))
}

#[test]
fn rpcs_fields_and_enum_values_keep_their_numbers_and_types() {
    let encoded = match of_other_build("descriptors.bin") {
        Some(path) => fs::read(path).unwrap(),
        None => primfleet_proto::DESCRIPTORS.to_vec(),
    };
    let mut lines = Lines::new();
    for file in FileDescriptorSet::decode(&encoded[..]).unwrap().file {
        let package = file.package();
        for service in &file.service {
            for rpc in &service.method {
                let stream = |streams| if streams { "stream " } else { "" };
                let input = format!("{}{}", stream(rpc.client_streaming()), rpc.input_type());
                let output = format!("{}{}", stream(rpc.server_streaming()), rpc.output_type());
                let name = format!("{package}.{}/{}", service.name(), rpc.name());
                lines.insert(format!("rpc {name}({input}) returns ({output})"));
            }
        }
        describe_types(package, &file.message_type, &file.enum_type, &mut lines);
    }
    assert_keeps("protobuf.txt", &lines);
}

fn describe_types(
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
    lines: &mut Lines,
) {
    for each in enums {
        for value in &each.value {
            let name = format!("{scope}.{}.{}", each.name(), value.name());
            lines.insert(format!("value {name} = {}", value.number()));
        }
    }
    for message in messages {
        let scope = format!("{scope}.{}", message.name());
        lines.insert(format!("message {scope}"));
        for field in &message.field {
            let (name, number) = (field.name(), field.number());
            let kind = field.type_name.clone().unwrap_or_else(|| format!("{:?}", field.r#type()));
            let shape = match field.oneof_index {
                _ if field.proto3_optional() => "optional ".to_owned(),
                Some(index) => format!("oneof {} ", message.oneof_decl[index as usize].name()),
                None if field.label() == Label::Repeated => "repeated ".to_owned(),
                None => String::new(),
            };
            lines.insert(format!("field {scope}.{name} = {number}: {shape}{kind}"));
        }
        describe_types(&scope, &message.nested_type, &message.enum_type, lines);
    }
}

#[test]
fn subcommands_and_flags_remain() {
    let (scratch, mut lines) = (Scratch::new(""), Lines::new());
    for binary in ["coordinator", "agent", "kernels"] {
        describe_command(&scratch, &[binary], &mut lines);
    }
    assert_keeps("command-line.txt", &lines);
}

/// Reads the `--help` of a command such as `coordinator access`, and of its subcommands.
fn describe_command(scratch: &Scratch, words: &[&str], lines: &mut Lines) {
    let command = words.join(" ");
    lines.insert(command.clone());
    let help = run(scratch, words[0], &[&words[1..], &["--help"]].concat()).expect(0).stdout;

    // An entry begins with a subcommand, an argument or a flag. Its further lines are indented more.
    let start = Regex::new(r"(?m)^ {2,6}\S").unwrap();
    let starts: Vec<usize> = start.find_iter(&help).map(|found| found.start()).collect();
    let flag = Regex::new(r"^(?:(-\w), )?(--[\w-]+)( <\S+>(\.\.\.)?)?").unwrap();
    let note = Regex::new(r"\[(env|alias|aliases|possible values): ([^\]=]+)").unwrap();
    let mut arguments = 0;
    for (&from, &to) in starts.iter().zip(starts[1..].iter().chain([&help.len()])) {
        let entry: Vec<&str> = help[from..to].split_whitespace().collect();
        let text = entry.join(" ");
        if let Some(parts) = flag.captures(&text) {
            let value = if parts.get(3).is_some() { " VALUE" } else { "" };
            for name in [1, 2].into_iter().filter_map(|group| parts.get(group)) {
                lines.insert(format!("{command} {}{value}", name.as_str()));
            }
            if parts.get(4).is_some() {
                lines.insert(format!("{command} {} VALUE...", &parts[2]));
            }
            for found in note.captures_iter(&text) {
                let kind = found[1].replace("aliases", "alias");
                for item in found[2].split(", ") {
                    lines.insert(format!("{command} {} [{kind}: {item}]", &parts[2]));
                }
            }
        } else if text.starts_with(['<', '[']) {
            arguments += 1;
            lines.insert(format!("{command} ARGUMENT{arguments}"));
            if text.starts_with('[') {
                lines.insert(format!("{command} ARGUMENT{arguments} [optional]"));
            }
        } else if entry[0] != "help" && is_under_commands(&help[..from]) {
            describe_command(scratch, &[words, &entry[..1]].concat(), lines);
        }
    }
}

fn is_under_commands(help_so_far: &str) -> bool {
    help_so_far.lines().rfind(|line| line.starts_with(char::is_alphabetic)) == Some("Commands:")
}

#[test]
fn every_configuration_key_is_still_accepted() {
    // An unknown key and a value of the wrong type are both errors.
    let config = Config::load(Path::new(RELEASE).join("primfleet.toml")).unwrap();
    assert_eq!((config.suites.len(), config.slurm.len()), (4, 1));
}

/// The suite, with a nightly that is due only when asked for, and three commits. The second slows one
/// case and breaks another.
fn repository() -> Scratch {
    let nightly = "[suite.demo.nightly]\nschedule = \"0 0 29 2 *\"\n";
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{nightly}"));
    scratch.commit_cases("good", &[("a/x", 1e3, "ok"), ("a/y", 1e3, "ok")]);
    for subject in ["bad", "later"] {
        scratch.commit_cases(subject, &[("a/x", 2e3, "ok"), ("a/y", 1e3, "wrong")]);
    }
    scratch
}

/// A history in which one case has a step.
fn write_history(scratch: &Scratch) {
    let rows = (0..40).map(|n| format!("a/x,c{n},{}\n", if n < 25 { 1000 } else { 1200 } + n % 3));
    let text = format!("case,commit,time_ns\n{}", String::from_iter(rows));
    fs::write(scratch.path("history.csv"), text).unwrap();
}

#[test]
fn json_fields_keep_their_names_and_types() {
    let (scratch, mut lines) = (repository(), Lines::new());
    write_history(&scratch);
    let case = "device_search_n/.*<6>,.data_type:.i32$";
    for (command, status) in [
        ("coordinator submit --local --commit main --base main~2", 1),
        ("coordinator status --local", 0),
        ("coordinator status 1 --local", 0),
        ("coordinator agents --local", 0),
        ("coordinator bisect --local --good main~2 --bad main", 1),
        ("coordinator nightly --local --base main~2", 1),
        ("coordinator nights --local", 0),
        ("coordinator nights 1 --local", 0),
        ("coordinator findings --local", 0),
        ("coordinator history --from history.csv", 0),
        (&format!("kernels list --filter {case}"), 0),
        (&format!("kernels run --filter {case}"), 0),
    ] {
        let words: Vec<&str> = command.split(' ').chain(["--json"]).collect();
        let json = run(&scratch, words[0], &words[1..]).expect(status).json();
        let name = command.split(" --").next().unwrap();
        describe_json(&format!("{name}: $"), &json, &mut lines);
    }
    assert_keeps("json.txt", &lines);
}

fn describe_json(path: &str, json: &Value, lines: &mut Lines) {
    let kind = match json {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| describe_json(&format!("{path}[]"), item, lines));
            "array"
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                describe_json(&format!("{path}.{name}"), value, lines);
            }
            "object"
        }
    };
    lines.insert(format!("{path} {kind}"));
}

#[test]
fn parquet_columns_keep_their_names_and_types() {
    let (scratch, mut lines) = (repository(), Lines::new());
    write_history(&scratch);
    let submit = ["submit", "--local", "--commit", "main~", "--out", "out"];
    run(&scratch, "coordinator", &submit).expect(1);
    run(&scratch, "coordinator", &["history", "--from", "history.csv", "--out", "out"]).expect(0);
    for file in fs::read_dir(scratch.path("out")).unwrap() {
        let path = file.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if name.ends_with(".parquet") {
            let frame = ParquetReader::new(File::open(&path).unwrap()).finish().unwrap();
            for column in frame.columns() {
                lines.insert(format!("{name} {}: {}", column.name(), column.dtype()));
            }
        }
    }
    assert_keeps("parquet.txt", &lines);
}
