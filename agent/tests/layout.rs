//! Imports between a crate's top-level modules run one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Imports = BTreeMap<String, BTreeSet<String>>;

fn first_name(path: &str) -> String {
    path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
}

/// What follows each `crate::` outside comments, also in a list such as `crate::{a, b::{c, d}}`.
fn imported_by(source: &str) -> BTreeSet<String> {
    // A cause's example, at the end of its file, is a test that drives the whole engine.
    let source = source.split_once("pub mod example {").map_or(source, |(code, _)| code);
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut names = BTreeSet::new();
    for path in code.join("\n").split("crate::").skip(1) {
        if !path.starts_with('{') {
            names.insert(first_name(path));
            continue;
        }
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (c, depth) {
                (_, 0) => break,
                ('{' | ',', 1) => _ = names.insert(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

fn imports_under(source: &Path) -> Imports {
    let mut imports = Imports::new();
    for file in glob::glob(&format!("{}/**/*.rs", source.display())).unwrap().map(Result::unwrap) {
        let module = first_name(file.strip_prefix(source).unwrap().to_str().unwrap());
        let mut names = imported_by(&fs::read_to_string(&file).unwrap());
        names.remove(&module);
        imports.entry(module).or_default().append(&mut names);
    }
    imports
}

/// Takes away each module that is at the top or the bottom of the rest, which leaves the circles.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|module, names| {
            names.retain(|name| before.contains_key(name));
            !names.is_empty() && before.values().any(|names| names.contains(module))
        });
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn neither_crate_has_a_circle_of_imports() {
    for source in ["src", "../agent-core/src"] {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        let imports = imports_under(&source.canonicalize().unwrap());
        assert!(imports.values().flatten().any(|name| imports.contains_key(name)), "{imports:?}");
        assert_eq!(circles(imports), Imports::new(), "in {}", source.display());
    }
}

#[test]
fn a_circle_is_found_through_lists_and_paths_but_not_through_comments() {
    let modules = [
        ("a", "use crate::{d::{e, x},\n b::Name};"),
        ("b", "fn f() { crate::c::g() }"),
        ("c", "use crate::a;"),
        ("d", "//! See [crate::a]."),
        ("e", "use crate::a;"),
    ];
    let imports = modules.map(|(name, source)| (name.to_owned(), imported_by(source)));
    assert_eq!(Vec::from_iter(circles(imports.into()).into_keys()), ["a", "b", "c"]);
}
