//! Which modules of a crate use which, read from its source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

/// The names from a crate's root down to a module or an item.
pub type Names = Vec<String>;

/// What one file names in its own crate.
#[derive(Default)]
struct Module {
    is_folder: bool,
    paths: Vec<Names>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Names>,
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &syn::UseTree) {
        let (last, alias) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.add_use(path.clone(), item));
            }
            syn::UseTree::Glob(_) => return self.paths.push(path),
            syn::UseTree::Name(name) => (&name.ident, &name.ident),
            syn::UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        path.push(last.to_string());
        self.aliases.insert(alias.to_string(), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Names::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(in crate::x)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }
}

/// The modules of a crate, apart from its tests, which may use anything.
#[derive(Default)]
pub struct Crate(BTreeMap<Names, Module>);

impl Crate {
    pub fn read(source: &Path) -> Crate {
        let mut modules = Crate::default();
        let mut unread = vec![source.to_owned()];
        while let Some(path) = unread.pop() {
            if path.file_stem().unwrap().to_str().unwrap().ends_with("tests") {
                continue;
            } else if path.is_dir() {
                unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(source).unwrap().to_str().unwrap();
                modules.add(name, &fs::read_to_string(&path).unwrap());
            }
        }
        modules
    }

    /// Adds the file with this path under `src`.
    pub fn add(&mut self, file: &str, text: &str) {
        let mut names: Names = file.trim_end_matches(".rs").split('/').map(String::from).collect();
        let is_folder = names.pop_if(|last| ["mod", "lib", "main"].contains(&&**last)).is_some();
        let mut module = Module { is_folder, ..Module::default() };
        module.visit_file(&syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}")));
        self.0.insert(names, module);
    }

    /// The module that defines what `path` means in the module `at`, behind any re-exports. For a
    /// name from another crate that is the last module on the way.
    fn home(&self, mut at: Names, mut path: Names) -> Names {
        let mut followed = BTreeSet::new();
        while !path.is_empty() {
            let name = path.remove(0);
            let child = [&at[..], std::slice::from_ref(&name)].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ => match self.0.get(&at).and_then(|module| module.aliases.get(&name)) {
                    Some(alias) if followed.insert(child) => path = [&alias[..], &path].concat(),
                    _ => break,
                },
            }
        }
        at
    }

    /// Each pair of sibling modules of which the first, or something in it, uses the second; and
    /// one such use. What a module and those inside it take from each other does not count.
    pub fn imports(&self) -> BTreeMap<(Names, Names), String> {
        let mut imports = BTreeMap::new();
        for (user, module) in &self.0 {
            for path in &module.paths {
                let used = self.home(user.clone(), path.clone());
                if let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) {
                    let example = format!("{} uses {}", user.join("/"), path.join("::"));
                    imports.insert((user[..=fork].to_vec(), used[..=fork].to_vec()), example);
                }
            }
        }
        imports
    }

    /// The imports that lie on a circle through a folder.
    pub fn circles(&self) -> Vec<String> {
        let imports = self.imports();
        let reached_from = |start: &Names| {
            let (mut reached, mut unvisited) = (BTreeSet::new(), vec![start.clone()]);
            while let Some(module) = unvisited.pop() {
                let used = imports.keys().filter(|(from, _)| *from == module).map(|(_, to)| to);
                unvisited.extend(used.filter(|&to| reached.insert(to.clone())).cloned());
            }
            reached
        };
        let is_folder = |names: &Names| self.0.get(names).is_none_or(|module| module.is_folder);
        let on_circle = |(from, to): &(Names, Names)| {
            (is_folder(from) || is_folder(to)) && reached_from(to).contains(from)
        };
        imports.iter().filter(|(pair, _)| on_circle(pair)).map(|(_, it)| it.clone()).collect()
    }

    /// The imports between top-level modules that do not go down `floors`, which start at the top.
    pub fn upward_imports(&self, floors: &[&[&str]]) -> Vec<String> {
        let floor = |name: &str| {
            let floor = floors.iter().position(|floor| floor.contains(&name));
            floor.unwrap_or_else(|| panic!("`{name}` is on no floor"))
        };
        let goes_up = |from: &Names, to: &Names| from.len() == 1 && floor(&to[0]) < floor(&from[0]);
        let imports = self.imports().into_iter();
        imports.filter(|((from, to), _)| goes_up(from, to)).map(|(_, example)| example).collect()
    }
}
