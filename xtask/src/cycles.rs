//! Checks that no top-level module of a crate uses another that uses it in turn. Tests may use anything.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, ItemMod, ItemUse, Macro, Meta, UseTree};
use xshell::Shell;

const CRATES: [&str; 5] = ["retry-core", "retry-probes", "retry-scan", "retry-symbols", "retry-user"];

/// For each module, those that it uses, with a file in which it does.
type Graph = BTreeMap<String, BTreeMap<String, PathBuf>>;

pub fn check(shell: &Shell) -> Result<()> {
    let mut count = 0;
    for name in CRATES {
        let source = shell.current_dir().join(name).join("src");
        let graph = graph(&source)?;
        for cycle in cycles(&graph) {
            count += 1;
            eprintln!("{name} has an import cycle:");
            for (from, to) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                eprintln!("  {from} uses {to} in src/{}", graph[*from][*to].strip_prefix(&source)?.display());
            }
        }
    }
    ensure!(count == 0, "there are {count} import cycles; move what both sides need into a module below them");
    Ok(())
}

fn graph(source: &Path) -> Result<Graph> {
    let mut reader = Reader { folder: source.to_owned(), ..Reader::default() };
    reader.read(source.join("lib.rs"));
    reader.failure.map_or(Ok(()), Err)?;
    let mut graph = Graph::new();
    for (from, name, file) in reader.references {
        // `crate::Time` is a use of the module that the root takes `Time` from.
        let to = reader.root_imports.get(&name).unwrap_or(&name);
        if *to != from {
            graph.entry(from).or_default().entry(to.clone()).or_insert(file);
        }
    }
    Ok(graph)
}

/// The shortest cycle through each module that is in one.
fn cycles(graph: &Graph) -> BTreeSet<Vec<&str>> {
    let through = |start| {
        let (mut waiting, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut path) = waiting.pop_front() {
            for next in graph.get(*path.last()?).into_iter().flat_map(BTreeMap::keys).map(String::as_str) {
                if next == start {
                    let first = (0..path.len()).min_by_key(|&place| path[place])?;
                    path.rotate_left(first);
                    return Some(path);
                }
                waiting.extend(seen.insert(next).then(|| [&path[..], &[next]].concat()));
            }
        }
        None
    };
    graph.keys().map(String::as_str).filter_map(through).collect()
}

#[derive(Default)]
struct Reader {
    /// Where it is: the module's path, its file, and the folder of its children.
    module: Vec<String>,
    file: PathBuf,
    folder: PathBuf,
    /// A top-level module, a name in the crate's root that it uses, and where.
    references: Vec<(String, String, PathBuf)>,
    root_imports: BTreeMap<String, String>,
    failure: Option<anyhow::Error>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("cfg") => {
            let condition = list.tokens.to_string().replace(' ', "");
            condition == "test" || condition.starts_with("all(test,")
        }
        _ => false,
    })
}

/// Each path that a `use` holds, with the name that it gives.
fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(Vec<String>, String)> {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(it) => flatten(&it.tree, &with(&it.ident)),
        UseTree::Group(it) => it.items.iter().flat_map(|tree| flatten(tree, prefix)).collect(),
        UseTree::Name(it) if it.ident == "self" => vec![(prefix.to_vec(), prefix.last().cloned().unwrap_or_default())],
        UseTree::Name(it) => vec![(with(&it.ident), it.ident.to_string())],
        UseTree::Rename(it) => vec![(with(&it.ident), it.rename.to_string())],
        UseTree::Glob(_) => vec![(prefix.to_vec(), "*".into())],
    }
}

impl Reader {
    fn read(&mut self, file: PathBuf) {
        let parse = || anyhow::Ok(syn::parse_file(&fs::read_to_string(&file)?)?);
        match parse().with_context(|| format!("cannot read {}", file.display())) {
            Ok(parsed) if is_for_tests(&parsed.attrs) => {}
            Ok(parsed) => {
                let outer = std::mem::replace(&mut self.file, file);
                self.visit_file(&parsed);
                self.file = outer;
            }
            Err(error) => self.failure = Some(error),
        }
    }

    fn note(&mut self, path: &[String]) {
        let ups = path.iter().take_while(|part| *part == "super").count();
        let name = match path.first() {
            Some(first) if first == "crate" => path.get(1),
            _ => path.get(ups).filter(|_| ups == self.module.len()),
        };
        if let Some((from, name)) = self.module.first().zip(name) {
            self.references.push((from.clone(), name.clone(), self.file.clone()));
        }
    }

    /// A macro's arguments need not be Rust, so its paths are found among the tokens.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.note(&std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => {}
            }
        }
        self.note(&path);
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        let attributes = match item {
            Item::Const(it) => &it.attrs[..],
            Item::Enum(it) => &it.attrs,
            Item::Fn(it) => &it.attrs,
            Item::Impl(it) => &it.attrs,
            Item::Macro(it) => &it.attrs,
            Item::Mod(it) => &it.attrs,
            Item::Static(it) => &it.attrs,
            Item::Struct(it) => &it.attrs,
            Item::Trait(it) => &it.attrs,
            Item::Type(it) => &it.attrs,
            Item::Use(it) => &it.attrs,
            _ => &[],
        };
        if !is_for_tests(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(function) if is_for_tests(&function.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.module.push(module.ident.to_string());
        self.folder.push(module.ident.to_string());
        match (&module.content, self.folder.with_extension("rs")) {
            (Some(_), _) => visit::visit_item_mod(self, module),
            (None, file) if file.exists() => self.read(file),
            (None, _) => self.read(self.folder.join("mod.rs")),
        }
        self.folder.pop();
        self.module.pop();
    }

    fn visit_item_use(&mut self, import: &ItemUse) {
        for (path, name) in flatten(&import.tree, &[]) {
            self.note(&path);
            let origin = path.into_iter().find(|part| part != "crate" && part != "self");
            self.root_imports.extend(origin.filter(|_| self.module.is_empty()).map(|origin| (name, origin)));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` uses `b`, which uses `c`, whose inner module holds this.
    fn cycles_with(code: &str) -> Vec<String> {
        let shell = Shell::new().unwrap();
        let folder = shell.create_temp_dir().unwrap();
        for (file, text) in [
            ("lib.rs", "mod a; mod b; mod c; pub use a::Exported;"),
            ("a.rs", "use crate::b::B;"),
            ("b.rs", "use super::c::C;"),
            ("c/mod.rs", "mod inner;"),
            ("c/inner.rs", code),
        ] {
            shell.write_file(folder.path().join(file), text).unwrap();
        }
        cycles(&graph(folder.path()).unwrap()).iter().map(|cycle| cycle.join(" ")).collect()
    }

    #[test]
    fn a_cycle_is_found_however_it_is_written() {
        for code in [
            "use crate::a::A;",
            "use crate::{c::C, a::{self}};",
            "use super::super::a::*;",
            "use crate::Exported;",
            "fn f() -> Vec<crate::a::A> {}",
            "fn f() { println!(\"{}\", S { field: crate::a::f() }); }",
        ] {
            assert_eq!(cycles_with(code), ["a b c"], "{code}");
        }
    }

    #[test]
    fn tests_comments_and_inner_names_make_none() {
        for code in [
            "#[cfg(test)] mod tests { use crate::a::A; }",
            "impl C { #[cfg(test)] fn f(_: crate::a::A) {} }",
            "/// See [`crate::a`].\nconst TEXT: &str = \"crate::a\";",
            "use super::a::A;",
        ] {
            assert_eq!(cycles_with(code), [""; 0], "{code}");
        }
    }
}
