//! Checks that no files of a shipped crate import each other in a circle.
//!
//! A file imports the file that defines a name, through any number of re-exports. Declaring or
//! re-exporting a module is no import, and neither is anything that only a test uses.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::Visit;
use syn::{Attribute, UseTree, Visibility};

/// A path from the crate's root, without `crate`.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// Every name that a `use` brings in, with the path as written.
    aliases: BTreeMap<String, Segments>,
    /// The paths that the module itself depends on, as written.
    mentions: Vec<Segments>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let is_test = |it: &Attribute| it.parse_args::<syn::Ident>().is_ok_and(|name| name == "test");
    attributes.iter().any(|it| it.path().is_ident("cfg") && is_test(it))
}

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, Segments)> {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        UseTree::Name(it) if it.ident == "self" => {
            vec![(prefix[prefix.len() - 1].clone(), prefix.into())]
        }
        UseTree::Name(it) => vec![(it.ident.to_string(), with(&it.ident))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), with(&it.ident))],
        UseTree::Glob(_) => vec![("*".into(), prefix.into())],
        UseTree::Group(group) => group.items.iter().flat_map(|it| flatten(it, prefix)).collect(),
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_none() && !is_for_tests(&item.attrs) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for (name, path) in flatten(&item.tree, &[]) {
            self.mentions.extend(matches!(item.vis, Visibility::Inherited).then(|| path.clone()));
            self.aliases.insert(name, path);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Segments = path.segments.iter().map(|it| it.ident.to_string()).collect();
        // A bare lower-case name is a variable, or a function whose `use` has been counted.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.mentions.push(segments);
        }
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn load(&mut self, at: Segments, read: &impl Fn(&[String]) -> String) {
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(&read(&at)).unwrap());
        for child in &module.children {
            self.load([&at[..], std::slice::from_ref(child)].concat(), read);
        }
        self.0.insert(at, module);
    }

    /// The module that defines what `path` names from inside `from`. A name from another crate counts
    /// as defined where it is first written.
    fn resolve(&self, from: &[String], path: &[String]) -> Segments {
        let Some((first, rest)) = path.split_first() else { return from.into() };
        let module = &self.0[from];
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(&from[..from.len() - 1], rest),
            _ if module.children.contains(first) => {
                self.resolve(&[from, &path[..1]].concat(), rest)
            }
            _ => match module.aliases.get(first).filter(|alias| alias[0] != *first) {
                Some(alias) => self.resolve(from, &[alias, rest].concat()),
                None => from.into(),
            },
        }
    }

    /// The modules that are left once all are removed that import nothing or are imported by nothing.
    fn circles(&self) -> Vec<String> {
        let mut imports: BTreeSet<_> = (self.0.iter())
            .flat_map(|(from, it)| {
                it.mentions.iter().map(move |path| (from.clone(), self.resolve(from, path)))
            })
            .filter(|(from, to)| from != to)
            .collect();
        loop {
            let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
            let before = imports.len();
            imports.retain(|(from, to)| imported.contains(from) && importers.contains(to));
            if imports.len() == before {
                return imports
                    .iter()
                    .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
                    .collect();
            }
        }
    }
}

fn circles(read: impl Fn(&[String]) -> String) -> Vec<String> {
    let mut modules = Crate::default();
    modules.load(Vec::new(), &read);
    modules.circles()
}

fn source(src: &Path, module: &[String]) -> String {
    let path = src.join(module.join("/"));
    let names = ["lib.rs", "main.rs", "mod.rs"].map(|name| path.join(name));
    names
        .into_iter()
        .chain([path.with_extension("rs")])
        .find_map(|it| fs::read_to_string(it).ok())
        .unwrap()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(xtask::root().join("crates")).unwrap().map(Result::unwrap) {
        found
            .insert(entry.file_name(), circles(|module| source(&entry.path().join("src"), module)));
    }
    assert!(found.len() > 10);
    found.retain(|_, circles| !circles.is_empty());
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let source = |module: &[String]| match module.join("::").as_str() {
        "" => "mod a; mod b; mod c; pub use a::A;",
        "a" => "pub struct A(super::b::B);",
        "b" => "use crate::A; pub struct B;",
        _ => "use crate::A;",
    };
    assert_eq!(circles(|module| source(module).into()), ["a -> b", "b -> a"]);
}
