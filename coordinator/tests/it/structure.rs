//! The layering that `lib.rs` describes, read from the source.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

use regex::Regex;

use crate::support::Ran;

/// Each uses only those after it.
const LAYERS: [&str; 6] = ["cli", "api", "slurm", "workflows", "engine", "error"];

/// The names on the way from the crate's root to a module or an item.
type ItemPath = Vec<String>;

/// The code of each module in `src`, without its comments and its tests.
fn modules() -> BTreeMap<ItemPath, String> {
    fn read(folder: &Path, parent: &[String], modules: &mut BTreeMap<ItemPath, String>) {
        for entry in fs::read_dir(folder).unwrap() {
            let file = entry.unwrap().path();
            let name = file.file_stem().unwrap().to_str().unwrap();
            let mut module = parent.to_vec();
            if !["mod", "lib"].contains(&name) {
                module.push(name.to_owned());
            }
            if name == "tests" || name == "main" {
                continue;
            } else if file.is_dir() {
                read(&file, &module, modules);
            } else if file.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&file).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
                modules.insert(module, Vec::from_iter(lines).join("\n"));
            }
        }
    }
    let mut modules = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules
}

/// Every path in `code`, with groups such as `a::{b, c::d}` written out.
fn paths(code: &str) -> Vec<ItemPath> {
    let token = Regex::new(r"::\{|::|\w+|\S").unwrap();
    let (mut paths, mut path) = (Vec::new(), ItemPath::new());
    // For each open brace, what the paths inside it begin with.
    let mut prefixes: Vec<ItemPath> = Vec::new();
    let mut continues = false;
    for token in token.find_iter(code).map(|found| found.as_str()) {
        match token {
            "::" => {}
            "::{" => prefixes.push(path.clone()),
            "{" => prefixes.push(ItemPath::new()),
            "}" => drop(prefixes.pop()),
            word if word.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
                if !continues {
                    path = prefixes.last().cloned().unwrap_or_default();
                }
                path.push(word.to_owned());
                paths.push(path.clone());
            }
            _ => {}
        }
        continues = token == "::";
    }
    paths
}

/// Each module with something of this crate that it names.
fn uses() -> Vec<(ItemPath, ItemPath)> {
    let modules = modules();
    // A name that a module takes from its child, as `engine::Runs` from `engine::runs`, is the child's.
    let mut owners = BTreeMap::new();
    for (module, code) in &modules {
        for path in paths(code).into_iter().filter(|path| path.len() > 1) {
            let child = [module, &path[..1]].concat();
            if modules.contains_key(&child) {
                owners.insert([module, &path[path.len() - 1..]].concat(), child);
            }
        }
    }
    let mut uses = Vec::new();
    for (module, code) in &modules {
        for path in paths(code) {
            let ups = path.iter().take_while(|name| *name == "super").count();
            let target = match path[0].as_str() {
                "crate" => path[1..].to_vec(),
                "super" => [&module[..module.len() - ups], &path[ups..]].concat(),
                _ => continue,
            };
            let owner = owners.get(&target).filter(|_| !modules.contains_key(&target));
            let target = owner.cloned().unwrap_or(target);
            if modules.contains_key(&target) && !module.is_empty() && !target.is_empty() {
                uses.push((module.clone(), target));
            }
        }
    }
    assert!(!uses.is_empty());
    uses
}

#[test]
fn each_layer_uses_only_those_after_it() {
    let place = |module: &ItemPath| {
        let found = LAYERS.iter().position(|layer| *layer == module[0]);
        found.unwrap_or_else(|| panic!("{} has no place among the layers", module[0]))
    };
    for (user, used) in uses() {
        assert!(place(&user) <= place(&used), "{} uses {}", user.join("::"), used.join("::"));
    }
}

#[test]
fn the_modules_of_a_layer_form_no_circle() {
    let mut edges = BTreeSet::new();
    for (user, used) in uses() {
        if user.len() > 1 && used.len() > 1 && user[0] == used[0] && user[1] != used[1] {
            edges.insert((user[..2].join("::"), used[..2].join("::")));
        }
    }
    // An edge of a circle has another edge before it and another after it. Others are dropped in turn.
    loop {
        let before = edges.clone();
        edges.retain(|(user, used)| {
            before.iter().any(|(_, to)| to == user) && before.iter().any(|(from, _)| from == used)
        });
        if edges.len() == before.len() {
            break;
        }
    }
    assert!(edges.is_empty(), "in each pair the first uses the second: {edges:?}");
}

#[test]
fn only_the_store_names_rusqlite() {
    let naming = modules().into_iter().filter(|(_, code)| code.contains("rusqlite"));
    let places = naming.map(|(module, _)| module[..module.len().min(2)].join("::"));
    assert_eq!(BTreeSet::from_iter(places), BTreeSet::from(["engine::store".to_owned()]));
}

#[test]
fn the_model_needs_no_polars_tokio_or_prost() {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--frozen", "--package=primfleet-model", "--edges=normal", "--prefix=none"]);
    let tree = Ran::of(tree.current_dir(env!("CARGO_MANIFEST_DIR"))).expect(0).says("serde").stdout;
    for heavy in ["polars", "tokio", "prost"] {
        assert!(!tree.lines().any(|line| line.starts_with(heavy)), "{heavy} is in\n{tree}");
    }
}
