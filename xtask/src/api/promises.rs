//! What a library promises, as lines that each begin with a public path. Where an item is defined plays no part.

use std::collections::{BTreeSet, HashMap, HashSet};

use rustdoc_types::{Attribute, Crate, Id, Impl, Item, ItemEnum, StructKind, VariantKind, Visibility};

use super::signatures::Writer;

/// Unstable, or private to zerocopy's derives.
const INTERNAL_TRAITS: [&str; 4] = ["Freeze", "HasTag", "TrivialClone", "UnsafeUnpin"];

/// An item with several paths goes by one that `released` uses, so that giving it another changes no line.
pub fn of(library: &Crate, released: &str) -> BTreeSet<String> {
    let root = &library.index[&library.root];
    let name = root.name.as_deref().unwrap_or_default();
    let mut paths = HashMap::new();
    find_paths(library, root, name, &mut vec![root.id], &mut paths);

    let released: HashSet<_> = released.split(|it: char| !(it.is_alphanumeric() || "_:".contains(it))).collect();
    let (mut names, mut lines) = (HashMap::new(), BTreeSet::new());
    for item in library.index.values().filter(|item| item.crate_id == root.crate_id) {
        // A type with no path can still be used, through a field or a result.
        let pathless = format!("{name}::_::{}", item.name.as_deref().unwrap_or_default());
        let mut own = paths.get(&item.id).cloned().unwrap_or_default();
        own.sort_by_key(|path: &String| (path.len(), path.clone()));
        let chosen = own.iter().chain([&pathless]).find(|path| released.contains(path.as_str()));
        let chosen = chosen.or(own.first()).unwrap_or(&pathless);
        lines.extend(own.iter().filter(|path| *path != chosen).map(|path| format!("{path} is {chosen}")));
        names.insert(item.id, chosen.clone());
    }

    let mut promises = Promises { library, writer: Writer::new(library, names), lines };
    let (mut waiting, mut done): (Vec<_>, _) = (paths.into_keys().collect(), HashSet::new());
    while let Some(id) = waiting.pop() {
        if done.insert(id) {
            promises.item(&library.index[&id], &promises.writer.names[&id].clone());
            waiting.append(&mut promises.writer.mentioned.borrow_mut());
        }
    }
    promises.lines
}

/// `within` holds the modules on the way here, since re-exports may form a loop.
fn find_paths(library: &Crate, module: &Item, path: &str, within: &mut Vec<Id>, out: &mut HashMap<Id, Vec<String>>) {
    let children = match &module.inner {
        ItemEnum::Module(module) => &module.items,
        ItemEnum::Enum(enumeration) => &enumeration.variants,
        _ => return,
    };
    for child in children.iter().filter_map(|id| library.index.get(id)) {
        let (item, name) = match &child.inner {
            ItemEnum::Use(import) => {
                (import.id.and_then(|id| library.index.get(&id)), Some(&import.name).filter(|_| !import.is_glob))
            }
            ItemEnum::Module(module) if module.is_stripped => continue,
            _ => (Some(child), child.name.as_ref()),
        };
        let Some(item) = item.filter(|item| !within.contains(&item.id)) else { continue };
        let path = name.map_or_else(|| path.to_owned(), |name| format!("{path}::{name}"));
        if name.is_some() {
            out.entry(item.id).or_default().push(path.clone());
        }
        within.push(item.id);
        find_paths(library, item, &path, within, out);
        within.pop();
    }
}

struct Promises<'a> {
    library: &'a Crate,
    writer: Writer<'a>,
    lines: BTreeSet<String>,
}

fn is_exhaustive(item: &Item) -> bool {
    !item.attrs.contains(&Attribute::NonExhaustive)
}

fn name(item: &Item) -> &str {
    item.name.as_deref().unwrap_or_default()
}

fn sorted<'a>(items: impl IntoIterator<Item = &'a Item>) -> String {
    Vec::from_iter(items.into_iter().map(name).collect::<BTreeSet<_>>()).join(", ")
}

impl<'a> Promises<'a> {
    fn add(&mut self, path: &str, promise: impl AsRef<str>) {
        self.lines.insert(format!("{path} {}", promise.as_ref()));
    }

    fn items(&self, ids: impl IntoIterator<Item = &'a Id>) -> Vec<&'a Item> {
        ids.into_iter().filter_map(|id| self.library.index.get(id)).collect()
    }

    fn item(&mut self, item: &'a Item, path: &str) {
        let writer = &self.writer;
        match &item.inner {
            ItemEnum::Module(_) => self.add(path, "mod"),
            ItemEnum::Macro(_) | ItemEnum::ProcMacro(_) => self.add(path, "macro"),
            ItemEnum::Constant { type_, .. } | ItemEnum::AssocConst { type_, .. } => {
                self.add(path, format!("const {}", writer.kind(type_)));
            }
            ItemEnum::Static(it) => {
                self.add(path, format!("static {}{}", if it.is_mutable { "mut " } else { "" }, writer.kind(&it.type_)));
            }
            ItemEnum::TypeAlias(it) => {
                self.add(path, format!("type{} = {}", writer.generics(&it.generics), writer.kind(&it.type_)));
            }
            ItemEnum::AssocType { generics, bounds, .. } => {
                self.add(path, format!("type{}{}", writer.generics(generics), writer.bounded(bounds)));
            }
            ItemEnum::Function(it) => {
                self.add(path, writer.function(&it.header, &it.generics, &it.sig));
                if it.header.is_const {
                    self.add(path, "callable in constants");
                }
            }
            ItemEnum::Struct(it) => {
                self.add(path, format!("struct{}", writer.generics(&it.generics)));
                match &it.kind {
                    StructKind::Unit => self.fields(item, path, "unit", Vec::new(), true),
                    StructKind::Tuple(fields) => self.tuple(item, path, fields),
                    StructKind::Plain { fields, has_stripped_fields } => {
                        self.fields(item, path, "named", self.items(fields), !has_stripped_fields);
                    }
                }
                self.implementations(path, &it.impls);
            }
            ItemEnum::Union(it) => {
                self.add(path, format!("union{}", writer.generics(&it.generics)));
                self.fields(item, path, "named", self.items(&it.fields), false);
                self.implementations(path, &it.impls);
            }
            ItemEnum::Enum(it) => {
                self.add(path, format!("enum{}", writer.generics(&it.generics)));
                let variants = self.items(&it.variants);
                if is_exhaustive(item) {
                    self.add(path, format!("only variants [{}]", sorted(variants.iter().copied())));
                }
                variants.iter().for_each(|variant| self.variant(variant, &format!("{path}::{}", name(variant))));
                self.implementations(path, &it.impls);
            }
            ItemEnum::Trait(it) => {
                let safety = if it.is_unsafe { "unsafe " } else { "" };
                self.add(path, format!("{safety}trait{}{}", writer.generics(&it.generics), writer.bounded(&it.bounds)));
                let members = self.items(&it.items);
                let is_required = |member: &&Item| match &member.inner {
                    ItemEnum::Function(function) => !function.has_body,
                    ItemEnum::AssocConst { value, .. } => value.is_none(),
                    _ => true,
                };
                self.add(path, format!("only requires [{}]", sorted(members.iter().copied().filter(is_required))));
                if it.is_dyn_compatible {
                    self.add(path, "usable as dyn");
                }
                members.iter().for_each(|member| self.item(member, &format!("{path}::{}", name(member))));
                self.implementations(path, &it.implementations);
            }
            // The others are written with the item that holds them.
            _ => {}
        }
    }

    fn variant(&mut self, item: &'a Item, path: &str) {
        let ItemEnum::Variant(variant) = &item.inner else { return };
        self.add(path, "variant");
        match &variant.kind {
            VariantKind::Plain => self.fields(item, path, "unit", Vec::new(), true),
            VariantKind::Tuple(fields) => self.tuple(item, path, fields),
            VariantKind::Struct { fields, .. } => self.fields(item, path, "named", self.items(fields), true),
        }
    }

    fn tuple(&mut self, owner: &Item, path: &str, fields: &'a [Option<Id>]) {
        self.fields(owner, path, "tuple", self.items(fields.iter().flatten()), fields.iter().all(Option::is_some));
    }

    fn fields(&mut self, owner: &Item, path: &str, form: &str, fields: Vec<&Item>, are_all_public: bool) {
        for field in &fields {
            if let ItemEnum::StructField(kind) = &field.inner {
                self.add(&format!("{path}.{}", name(field)), format!("field {}", self.writer.kind(kind)));
            }
        }
        // A program may build it, or take it apart without `..`.
        if are_all_public && is_exhaustive(owner) {
            self.add(path, format!("only {form} fields [{}]", sorted(fields)));
        }
    }

    fn implementations(&mut self, path: &str, ids: &'a [Id]) {
        for item in self.items(ids) {
            if let ItemEnum::Impl(it @ Impl { is_negative: false, blanket_impl: None, .. }) = &item.inner {
                self.writer.own_type = Some(self.writer.kind(&it.for_));
                self.implementation(path, it);
                self.writer.own_type = None;
            }
        }
    }

    fn implementation(&mut self, path: &str, block: &'a Impl) {
        let (members, generics) = (self.items(&block.items), self.writer.generics(&block.generics));
        let own_type = self.writer.kind(&block.for_);
        let Some(implemented) = &block.trait_ else {
            for member in members.into_iter().filter(|member| member.visibility == Visibility::Public) {
                let path = format!("{path}::{}", name(member));
                self.item(member, &path);
                if !block.generics.params.is_empty() || own_type.contains('<') {
                    self.add(&path, format!("in impl{generics} {own_type}"));
                }
            }
            return;
        };
        let implemented = self.writer.path(implemented);
        if INTERNAL_TRAITS.iter().any(|name| implemented.ends_with(&format!("::{name}"))) {
            return;
        }
        let subject = if own_type == path { String::new() } else { format!(" for {own_type}") };
        let head = format!("impl{generics} {implemented}{subject}");
        self.add(path, &head);
        // The associated types of a derive are its own business.
        for member in members.into_iter().filter(|_| !implemented.starts_with("zerocopy::")) {
            if let ItemEnum::AssocType { type_: Some(kind), .. } = &member.inner {
                self.add(path, format!("{head} with {} = {}", name(member), self.writer.kind(kind)));
            }
        }
    }
}
