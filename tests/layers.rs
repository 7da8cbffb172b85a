//! Imports point only downward, in the order of `docs/architecture.md`, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// The top first. Those on one floor may use each other, one way.
const FLOORS: [&[&str]; 17] = [
    &["streams"],
    &["options", "wal", "io_mode", "in_order", "inspect", "offline"],
    &["maintain"],
    &["engine"],
    &["mirror"],
    &["append"],
    &["flush"],
    &["space"],
    &["retention", "custody", "recovery"],
    &["read"],
    &["codec"],
    &["store"],
    &["ring", "progress"],
    &["sync", "vfs", "sim"],
    &["runtime"],
    &["format"],
    &["stats", "error", "lsn"],
];

/// A path from the crate's root.
type Name = Vec<String>;

/// One source file.
#[derive(Default)]
struct Module {
    /// The paths that it uses, as they are written.
    uses: Vec<Name>,
    /// What it passes on from elsewhere, which is not a use of its own.
    exports: BTreeMap<String, Name>,
}

fn is_for_docs_or_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.map(|cfg| cfg.meta.require_list().unwrap().tokens.to_string()).any(|condition| {
        condition.split(|c: char| !c.is_alphabetic()).any(|word| ["doc", "test"].contains(&word))
    })
}

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<Name> {
    let with = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![with(&name.ident)],
        UseTree::Rename(rename) => vec![with(&rename.ident)],
        UseTree::Glob(_) => vec![prefix.to_vec()],
        UseTree::Group(group) => {
            group.items.iter().flat_map(|tree| flatten(tree, prefix)).collect()
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(syn::ItemUse { attrs, .. }) | Item::Mod(syn::ItemMod { attrs, .. })
                if is_for_docs_or_tests(attrs) => {}
            Item::Use(item) if matches!(item.vis, Visibility::Inherited) => {
                self.uses.extend(flatten(&item.tree, &[]));
            }
            Item::Use(item) => {
                let names = flatten(&item.tree, &[]).into_iter();
                self.exports.extend(names.map(|name| (name.last().unwrap().clone(), name)));
            }
            item => visit::visit_item(self, item),
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.uses.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read() -> Crate {
        let mut all = Crate::default();
        all.add(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"), Name::new());
        all
    }

    fn add(&mut self, file: PathBuf, name: Name) {
        let syntax = syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap();
        let mut module = Module::default();
        module.visit_file(&syntax);
        self.0.insert(name.clone(), module);
        for item in &syntax.items {
            let Item::Mod(child @ syn::ItemMod { content: None, .. }) = item else { continue };
            let (dir, ident) = (file.parent().unwrap(), child.ident.to_string());
            // The simulated disk lies in `vfs`, and of the systems Linux stands for all.
            let stem = if ident == "system" { "linux" } else { &ident };
            let places =
                [format!("{stem}.rs"), format!("{stem}/mod.rs"), format!("vfs/{stem}/mod.rs")];
            if !is_for_docs_or_tests(&child.attrs) {
                let file = places.iter().map(|place| dir.join(place)).find(|file| file.exists());
                self.add(file.expect(&ident), [&name[..], &[ident]].concat());
            }
        }
    }

    /// The file that defines what `path` means in the module `at`. For anything of another crate,
    /// that is `at` itself.
    fn resolve(&self, mut at: Name, path: &[String]) -> Name {
        for part in path {
            let child = [&at[..], std::slice::from_ref(part)].concat();
            match part.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ => {
                    let export = self.0[&at].exports.get(part).filter(|name| name.len() > 1);
                    return export.map_or(at.clone(), |name| self.resolve(at, name));
                }
            }
        }
        at
    }

    /// For each file, the others that it uses.
    fn imports(&self) -> BTreeMap<Name, BTreeSet<Name>> {
        let imports_of = |(name, module): (&Name, &Module)| {
            let used = module.uses.iter().map(|path| self.resolve(name.clone(), path));
            (name.clone(), used.filter(|other| other != name).collect())
        };
        self.0.iter().map(imports_of).collect()
    }
}

/// Takes away whatever uses nothing that is left, or is used by nothing. Only circles remain.
fn circles(mut imports: BTreeMap<Name, BTreeSet<Name>>) -> Vec<String> {
    loop {
        let before = imports.clone();
        imports.retain(|name, used| {
            used.iter().any(|other| before.contains_key(other))
                && before.values().any(|used| used.contains(name))
        });
        if imports.len() == before.len() {
            return imports.keys().map(|name| name.join("::")).collect();
        }
    }
}

#[test]
fn no_module_uses_one_above_it() {
    let floor = |name: &Name| {
        let floor = FLOORS.iter().position(|floor| floor.contains(&name[0].as_str()));
        floor.unwrap_or_else(|| panic!("{name:?} has no floor"))
    };
    let imports = Crate::read().imports();
    assert!(imports.values().flatten().count() > 300);
    for (name, used) in imports.iter().filter(|(name, _)| !name.is_empty()) {
        for other in used {
            assert!(!other.is_empty() && floor(other) >= floor(name), "{name:?} uses {other:?}");
        }
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    assert_eq!(circles(Crate::read().imports()), [""; 0]);
}

#[test]
fn no_folders_use_each_other_in_a_circle() {
    let mut folders = BTreeMap::<Name, BTreeSet<Name>>::new();
    let folder = |name: &Name| name.iter().take(1).cloned().collect::<Name>();
    for (name, used) in Crate::read().imports() {
        let others = used.iter().map(folder).filter(|other| *other != folder(&name));
        folders.entry(folder(&name)).or_default().extend(others);
    }
    assert_eq!(circles(folders), [""; 0]);
}
