//! Which registers hold a Go function's arguments and its `error`, going by its debug information.
//!
//! Go gives each word of a value the next integer register. One that does not fit, or holds an array, goes on the stack.

use std::borrow::Cow;
use std::cell::Cell;

use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, Dwarf, EndianSlice, NativeEndian, Unit};
use object::{Object, ObjectSection};

use super::{Binary, Function, LARGEST_TABLE, without_arguments};

/// x86-64 has nine. The probes read no more than these.
const READ: u32 = retry_ebpf::layout::GO_REGISTERS as u32;
const REGISTERS: u32 = if cfg!(target_arch = "aarch64") { 16 } else { READ };
const DEEPEST_TYPE: u32 = 16;
const MOST_STEPS: u32 = 10_000;

/// The registers of a Go function that the probes read.
#[derive(Debug, PartialEq, Eq)]
pub struct Signature {
    /// A bit for each register that says what is asked: the receiver's, and those of the first argument that is no context.
    pub request: u16,
    /// The first register of its last result, if that is an `error`.
    pub error: Option<u8>,
}

type Bytes<'a> = EndianSlice<'a, NativeEndian>;
type Entry<'a> = DebuggingInformationEntry<Bytes<'a>>;

struct Units<'a> {
    dwarf: Dwarf<Bytes<'a>>,
    all: Vec<Unit<Bytes<'a>>>,
    /// Types may hold each other, so only so many are followed.
    steps_left: Cell<u32>,
}

struct Parameter {
    name: String,
    kind: String,
    is_result: bool,
    /// None if it cannot be in registers.
    words: Option<u32>,
}

impl Binary<'_> {
    /// None if the file has no debug information for it.
    pub fn go_signature(&self, function: &Function) -> Option<Signature> {
        let section = |id: gimli::SectionId| {
            let data = self
                .elf
                .section_by_name(id.name())
                .filter(|it| it.size() <= LARGEST_TABLE)
                .and_then(|it| it.compressed_data().ok());
            let data = data.filter(|data| data.uncompressed_size <= LARGEST_TABLE);
            data.map_or(Ok(Cow::default()), |data| data.decompress())
        };
        let sections = gimli::DwarfSections::load(section).ok()?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, NativeEndian));
        let all = dwarf.units().map_while(|header| dwarf.unit(header.ok()?).ok()).collect();
        let mut parameters = Units { dwarf, all, steps_left: MOST_STEPS.into() }.parameters(function.address)?;
        // Generic code is also given a dictionary, which is the same for every call of one instance.
        let is_generic = function.name.contains("[go.shape");
        parameters.retain(|parameter| parameter.name != ".dict");
        let dictionary = Parameter { name: String::new(), kind: String::new(), is_result: false, words: Some(1) };
        parameters.splice(..0, is_generic.then_some(dictionary));
        // `main.f`, `main.T.f` or `main.(*T).f`
        let name = without_arguments(&function.name);
        let is_method = name.rsplit('/').next()?.split('.').count() > 2;
        Some(assign(&parameters, usize::from(is_generic) + usize::from(is_method)))
    }
}

/// `hidden` parameters come before the first argument.
fn assign(parameters: &[Parameter], hidden: usize) -> Signature {
    let placed = |is_result| {
        let mut next = 0;
        parameters.iter().filter(move |it| it.is_result == is_result).map(move |parameter| {
            let words = parameter.words.filter(|&words| words <= REGISTERS - next).unwrap_or(0);
            next += words;
            (parameter, next - words..next)
        })
    };
    let telling = placed(false).filter(|(it, _)| it.kind != "context.Context").take(1 + hidden);
    let error = placed(true)
        .collect::<Vec<_>>()
        .pop()
        .filter(|(it, at)| it.kind == "error" && !at.is_empty() && at.start < READ);
    Signature {
        request: telling.flat_map(|(_, registers)| registers).filter(|&at| at < READ).map(|at| 1 << at).sum(),
        error: error.map(|(_, registers)| registers.start as u8),
    }
}

impl<'a> Units<'a> {
    fn parameters(&self, address: u64) -> Option<Vec<Parameter>> {
        let (unit, function) = self.all.iter().find_map(|unit| {
            let is_it = |entry: &Entry<'a>| {
                let start =
                    entry.attr_value(gimli::DW_AT_low_pc).and_then(|at| self.dwarf.attr_address(unit, at).ok()?);
                entry.tag() == gimli::DW_TAG_subprogram && start == Some(address)
            };
            let mut entries = unit.entries();
            std::iter::from_fn(|| entries.next_dfs().ok()?.cloned()).find(is_it).map(|entry| (unit, entry))
        })?;
        let mut parameters = Vec::<Parameter>::new();
        for entry in children(unit, &function).iter().filter(|it| it.tag() == gimli::DW_TAG_formal_parameter) {
            // A function that has also been inlined describes its parameters elsewhere.
            let (unit, entry) = self.follow(unit, entry, gimli::DW_AT_abstract_origin).unwrap_or((unit, entry.clone()));
            let (name, (home, kind)) = (self.name(unit, &entry), self.follow(unit, &entry, gimli::DW_AT_type)?);
            let is_result = entry.attr_value(gimli::DW_AT_variable_parameter) == Some(AttributeValue::Flag(true));
            // Some compilers list a result twice.
            if name == "_" || parameters.iter().all(|known| known.name != name) {
                parameters.push(Parameter {
                    name,
                    kind: self.name(home, &kind),
                    is_result,
                    words: self.words(home, &kind, 0),
                });
            }
        }
        Some(parameters)
    }

    fn name(&self, unit: &Unit<Bytes<'a>>, entry: &Entry<'a>) -> String {
        let name = entry.attr_value(gimli::DW_AT_name).and_then(|name| self.dwarf.attr_string(unit, name).ok());
        name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
    }

    fn follow<'s>(
        &'s self,
        unit: &'s Unit<Bytes<'a>>,
        entry: &Entry<'a>,
        link: gimli::DwAt,
    ) -> Option<(&'s Unit<Bytes<'a>>, Entry<'a>)> {
        self.steps_left.set(self.steps_left.get().checked_sub(1)?);
        let within =
            |at: DebugInfoOffset| self.all.iter().find_map(|unit| Some((unit, at.to_unit_offset(&unit.header)?)));
        let (unit, offset) = match entry.attr_value(link)? {
            AttributeValue::UnitRef(offset) => (unit, offset),
            AttributeValue::DebugInfoRef(at) => within(at)?,
            _ => return None,
        };
        Some((unit, unit.entry(offset).ok()?))
    }

    fn words(&self, unit: &Unit<Bytes<'a>>, kind: &Entry<'a>, depth: u32) -> Option<u32> {
        let of = |entry: &Entry<'a>| {
            let (unit, kind) = self.follow(unit, entry, gimli::DW_AT_type).filter(|_| depth < DEEPEST_TYPE)?;
            self.words(unit, &kind, depth + 1).filter(|&words| words <= REGISTERS)
        };
        match kind.tag() {
            gimli::DW_TAG_typedef => of(kind),
            gimli::DW_TAG_structure_type => children(unit, kind).iter().map(of).sum(),
            gimli::DW_TAG_array_type => {
                match children(unit, kind).first()?.attr_value(gimli::DW_AT_count)?.udata_value()? {
                    0 => Some(0),
                    1 => of(kind),
                    _ => None,
                }
            }
            _ => match kind.attr_value(gimli::DW_AT_encoding) {
                Some(AttributeValue::Encoding(gimli::DW_ATE_float | gimli::DW_ATE_complex_float)) => Some(0),
                _ => Some(1),
            },
        }
    }
}

fn children<'a>(unit: &Unit<Bytes<'a>>, parent: &Entry<'a>) -> Vec<Entry<'a>> {
    let Ok(mut tree) = unit.entries_tree(Some(parent.offset())) else { return Vec::new() };
    let Ok(mut children) = tree.root().map(|root| root.children()) else { return Vec::new() };
    std::iter::from_fn(|| Some(children.next().ok()??.entry().clone())).collect()
}
