//! Checks that each module of `lib.rs` uses only those that are declared above it.

use regex::Regex;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn each_module_uses_only_those_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code_of(&src.join("lib.rs"));
    let declaration = Regex::new(r"(?m)^(?:pub )?mod (\w+);").unwrap();
    let modules: Vec<_> = declaration.captures_iter(&root).map(|it| it[1].to_owned()).collect();

    // A name that the root exports has the rank of the module that it comes from.
    let mut ranks: HashMap<_, _> = modules.iter().cloned().zip(0..).collect();
    let export = Regex::new(r"(?m)^pub use (\w+)::([^;]+);").unwrap();
    let type_name = Regex::new(r"\b[A-Z]\w*").unwrap();
    for found in export.captures_iter(&root) {
        for name in type_name.find_iter(&found[2]) {
            ranks.insert(name.as_str().to_owned(), ranks[&found[1]]);
        }
    }

    let mut wrong = Vec::new();
    for module in modules.iter().filter(|module| *module != "layers") {
        for file in files_of(&src.join(module)) {
            for name in names_from_root(&code_of(&file)) {
                if ranks.get(&name).is_some_and(|rank| *rank > ranks[module]) {
                    wrong.push(format!("{} uses crate::{name}", file.display()));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn grouped_imports_are_found() {
    let code = "use crate::{Error, shard::{Command, Reply}, wal}; crate::admin::start();";
    assert_eq!(names_from_root(code), ["Error", "shard", "wal", "admin"]);
}

/// Returns the first name of each path that starts with `crate::`.
fn names_from_root(code: &str) -> Vec<String> {
    let first_name = |path: &str| -> String {
        path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
    };
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        if !path.starts_with('{') {
            names.push(first_name(path));
            continue;
        }
        let mut depth = 0;
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => names.push(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

fn files_of(module: &Path) -> Vec<PathBuf> {
    let mut files = vec![module.with_extension("rs")];
    let mut folders = vec![module.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten() {
            let path = entry.unwrap().path();
            if path.is_dir() { folders.push(path) } else { files.push(path) }
        }
    }
    files.retain(|file| file.is_file() && file.extension().is_some_and(|it| it == "rs"));
    files
}

/// Returns a file without its comment lines, whose links may point anywhere.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.collect::<Vec<_>>().join("\n")
}
