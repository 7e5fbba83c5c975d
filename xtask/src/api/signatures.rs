//! Writes rustdoc's types as text, naming the library's own by their public paths and leaving out parameters' names.

use std::cell::RefCell;
use std::collections::HashMap;

use rustdoc_types::{
    AssocItemConstraintKind, Crate, FunctionHeader, FunctionSignature, GenericArg, GenericArgs, GenericBound,
    GenericParamDefKind, Generics, Id, Path, Term, TraitBoundModifier, Type, WherePredicate,
};

pub struct Writer<'a> {
    library: &'a Crate,
    pub names: HashMap<Id, String>,
    /// What `Self` stands for.
    pub own_type: Option<String>,
    /// The library's own items that have been named.
    pub mentioned: RefCell<Vec<Id>>,
}

fn list(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}

/// Nothing, if there is nothing to enclose.
fn enclosed(before: &str, text: String, after: &str) -> String {
    if text.is_empty() { text } else { format!("{before}{text}{after}") }
}

impl<'a> Writer<'a> {
    pub fn new(library: &'a Crate, names: HashMap<Id, String>) -> Self {
        Self { library, names, own_type: None, mentioned: RefCell::default() }
    }

    pub fn kind(&self, kind: &Type) -> String {
        match kind {
            Type::ResolvedPath(path) => self.path(path),
            Type::Generic(name) => self.own_type.as_ref().filter(|_| name == "Self").unwrap_or(name).clone(),
            Type::Primitive(name) => name.clone(),
            Type::Tuple(parts) => format!("({}{})", self.kinds(parts), if parts.len() == 1 { "," } else { "" }),
            Type::Slice(element) => format!("[{}]", self.kind(element)),
            Type::Array { type_, len } => format!("[{}; {len}]", self.kind(type_)),
            Type::Pat { type_, .. } => self.kind(type_),
            Type::Infer => "_".into(),
            Type::ImplTrait(bounds) => format!("impl {}", self.bounds(bounds)),
            Type::DynTrait(object) => {
                let traits = object.traits.iter().map(|it| self.path(&it.trait_));
                format!("dyn {}", list(traits.chain(object.lifetime.clone()), " + "))
            }
            Type::FunctionPointer(it) => {
                let generics = Generics { params: it.generic_params.clone(), where_predicates: Vec::new() };
                self.function(&it.header, &generics, &it.sig)
            }
            Type::RawPointer { is_mutable, type_ } => {
                format!("*{} {}", if *is_mutable { "mut" } else { "const" }, self.kind(type_))
            }
            Type::BorrowedRef { lifetime, is_mutable, type_ } => {
                let lifetime = enclosed("", lifetime.clone().unwrap_or_default(), " ");
                format!("&{lifetime}{}{}", if *is_mutable { "mut " } else { "" }, self.kind(type_))
            }
            Type::QualifiedPath { name, args, self_type, trait_ } => {
                let of = enclosed(" as ", list(trait_.iter().map(|it| self.path(it)), ""), "");
                format!("<{}{of}>::{name}{}", self.kind(self_type), self.arguments(args))
            }
        }
    }

    fn kinds(&self, kinds: &[Type]) -> String {
        list(kinds.iter().map(|kind| self.kind(kind)), ", ")
    }

    pub fn path(&self, path: &Path) -> String {
        let name = match (self.names.get(&path.id), self.library.paths.get(&path.id).map(|it| &it.path[..])) {
            (Some(name), _) => {
                self.mentioned.borrow_mut().push(path.id);
                name.clone()
            }
            // Other crates move their items between private modules too.
            (_, Some([library, module, .., name])) => format!("{library}::{module}::{name}"),
            (_, Some(short)) => short.join("::"),
            (_, None) => path.path.rsplit("::").next().unwrap_or_default().to_owned(),
        };
        name + &self.arguments(&path.args)
    }

    fn arguments(&self, arguments: &Option<Box<GenericArgs>>) -> String {
        match arguments.as_deref() {
            None => String::new(),
            Some(GenericArgs::ReturnTypeNotation) => "(..)".into(),
            Some(GenericArgs::Parenthesized { inputs, output }) => {
                format!("({}){}", self.kinds(inputs), self.result(output))
            }
            Some(GenericArgs::AngleBracketed { args, constraints }) => {
                let arguments = args.iter().map(|argument| match argument {
                    GenericArg::Lifetime(name) => name.clone(),
                    GenericArg::Type(kind) => self.kind(kind),
                    GenericArg::Const(constant) => constant.expr.clone(),
                    GenericArg::Infer => "_".into(),
                });
                let constraints = constraints.iter().map(|it| match &it.binding {
                    AssocItemConstraintKind::Equality(term) => format!("{} = {}", it.name, self.term(term)),
                    AssocItemConstraintKind::Constraint(bounds) => format!("{}{}", it.name, self.bounded(bounds)),
                });
                enclosed("<", list(arguments.chain(constraints), ", "), ">")
            }
        }
    }

    fn term(&self, term: &Term) -> String {
        match term {
            Term::Type(kind) => self.kind(kind),
            Term::Constant(constant) => constant.expr.clone(),
        }
    }

    fn result(&self, output: &Option<Type>) -> String {
        output.as_ref().map_or_else(String::new, |kind| format!(" -> {}", self.kind(kind)))
    }

    fn bounds(&self, bounds: &[GenericBound]) -> String {
        let mut bounds = Vec::from_iter(bounds.iter().map(|bound| match bound {
            GenericBound::TraitBound { trait_, modifier: TraitBoundModifier::Maybe, .. } => {
                format!("?{}", self.path(trait_))
            }
            GenericBound::TraitBound { trait_, .. } => self.path(trait_),
            GenericBound::Outlives(lifetime) => lifetime.clone(),
            GenericBound::Use(captured) => format!("use<{} parameters>", captured.len()),
        }));
        // rustdoc's order varies for the impls that it derives.
        bounds.sort();
        bounds.join(" + ")
    }

    pub fn bounded(&self, bounds: &[GenericBound]) -> String {
        enclosed(": ", self.bounds(bounds), "")
    }

    pub fn generics(&self, generics: &Generics) -> String {
        // With no parameters, a `where` clause can only be true. Derives write such clauses.
        if generics.params.is_empty() {
            return String::new();
        }
        let parameters = generics.params.iter().filter_map(|it| match &it.kind {
            GenericParamDefKind::Lifetime { outlives } => {
                Some(format!("{}{}", it.name, enclosed(": ", outlives.join(" + "), "")))
            }
            // An `impl Trait` argument is written where it stands.
            GenericParamDefKind::Type { is_synthetic: true, .. } => None,
            GenericParamDefKind::Type { bounds, default, .. } => {
                let default = enclosed(" = ", self.kinds(default.as_slice()), "");
                Some(format!("{}{}{default}", it.name, self.bounded(bounds)))
            }
            GenericParamDefKind::Const { type_, .. } => Some(format!("const {}: {}", it.name, self.kind(type_))),
        });
        let mut conditions = Vec::from_iter(generics.where_predicates.iter().map(|predicate| match predicate {
            WherePredicate::BoundPredicate { type_, bounds, .. } => self.kind(type_) + &self.bounded(bounds),
            WherePredicate::LifetimePredicate { lifetime, outlives } => format!("{lifetime}: {}", outlives.join(" + ")),
            WherePredicate::EqPredicate { lhs, rhs } => format!("{} = {}", self.kind(lhs), self.term(rhs)),
        }));
        conditions.sort();
        enclosed("<", list(parameters, ", ") + &enclosed(" where ", conditions.join(", "), ""), ">")
    }

    pub fn function(&self, header: &FunctionHeader, generics: &Generics, signature: &FunctionSignature) -> String {
        let inputs = signature
            .inputs
            .iter()
            .map(|(name, kind)| format!("{}{}", if name == "self" { "self: " } else { "" }, self.kind(kind)));
        format!(
            "{}{}fn{}({}){}",
            if header.is_async { "async " } else { "" },
            if header.is_unsafe { "unsafe " } else { "" },
            self.generics(generics),
            list(inputs, ", "),
            self.result(&signature.output)
        )
    }
}
