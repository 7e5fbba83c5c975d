//! Finds struct members in the running kernel's BTF.
//!
//! The crates that do this build every type, which takes longer than the rest of start-up and more memory than the rest
//! of the program. This only notes where each type starts.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

const MAGIC: u16 = 0xeb9f;
const TYPE_HEADER: usize = 12;
const MEMBER: usize = 12;
/// Anonymous members and aliases nest a few levels at most.
const DEEPEST: usize = 16;
/// The most types and members that one search looks at. A task has 300 members.
const MOST_STEPS: usize = 16_384;
const LONGEST_NAME: usize = 512;
/// A kernel's takes 6 MiB.
const LARGEST: usize = 64 << 20;

mod kind {
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    /// `typedef`, `volatile`, `const`, `restrict` and type tags.
    pub const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
}

pub struct Types<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// By type id, which starts at one.
    starts: Vec<usize>,
    structs: HashMap<&'a [u8], u32>,
}

#[derive(Clone, Copy)]
struct Type {
    start: usize,
    name: u32,
    kind: u32,
    members: usize,
    /// Member offsets share their word with a bit field's width.
    has_bit_fields: bool,
    size_or_type: u32,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Type {
    fn at(types: &[u8], start: usize) -> Option<Self> {
        let info = word(types, start + 4)?;
        Some(Self {
            start,
            name: word(types, start)?,
            kind: info >> 24 & 0x7f,
            members: (info & 0xff_ffff) as usize,
            has_bit_fields: info >> 31 != 0,
            size_or_type: word(types, start + 8)?,
        })
    }

    fn len(&self) -> Option<usize> {
        let tail = match self.kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * self.members,
            4 | 5 | 15 | 19 => 12 * self.members,
            _ => return None,
        };
        Some(TYPE_HEADER + tail)
    }
}

impl<'a> Types<'a> {
    pub fn parse(btf: &'a [u8]) -> Result<Self> {
        ensure!(btf.starts_with(&MAGIC.to_ne_bytes()), "it is not BTF");
        ensure!(btf.len() <= LARGEST, "it is over 64 MiB");
        let section = |at| {
            let start = word(btf, 4)? as usize + word(btf, at)? as usize;
            btf.get(start..start + word(btf, at + 4)? as usize)
        };
        let (types, strings) = section(8).zip(section(16)).context("it is cut short")?;
        let mut parsed = Self { types, strings, starts: vec![usize::MAX - TYPE_HEADER], structs: HashMap::default() };
        let mut start = 0;
        while let Some(found) = Type::at(types, start) {
            if found.kind == kind::STRUCT && found.name != 0 {
                parsed.structs.entry(parsed.name(found.name)).or_insert(parsed.starts.len() as u32);
            }
            parsed.starts.push(start);
            start += found.len().with_context(|| format!("it has types of the unknown kind {}", found.kind))?;
        }
        Ok(parsed)
    }

    pub fn size(&self, name: &str) -> Option<u32> {
        Some(self.get(*self.structs.get(name.as_bytes())?)?.size_or_type)
    }

    /// The byte offset of `struct.member.member…`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let outermost = *self.structs.get(names.next()?.as_bytes())?;
        let (bits, _) = names.try_fold((0_u32, outermost), |(bits, id), name| {
            let (offset, inner) = self.member(id, name.as_bytes(), DEEPEST, &mut (0..MOST_STEPS))?;
            Some((bits.checked_add(offset)?, inner))
        })?;
        Some(bits / 8)
    }

    /// A member's offset in bits, and its type.
    fn member(&self, id: u32, name: &[u8], depth: usize, steps: &mut Range<usize>) -> Option<(u32, u32)> {
        let (outer, depth) = (self.get(id)?, depth.checked_sub(1)?);
        if kind::ALIASES.contains(&outer.kind) {
            return self.member(outer.size_or_type, name, depth, steps);
        }
        let members = if matches!(outer.kind, kind::STRUCT | kind::UNION) { outer.members } else { 0 };
        (0..members.min(steps.len())).find_map(|index| {
            steps.next()?;
            let field = |at| word(self.types, outer.start + TYPE_HEADER + index * MEMBER + at);
            let (own_name, inner) = (self.name(field(0)?), field(4)?);
            let bits = if outer.has_bit_fields { field(8)? & 0xff_ffff } else { field(8)? };
            if own_name.is_empty() {
                let (within, inner) = self.member(inner, name, depth, steps)?;
                return Some((bits.checked_add(within)?, inner));
            }
            (own_name == name).then_some((bits, inner))
        })
    }

    fn get(&self, id: u32) -> Option<Type> {
        Type::at(self.types, *self.starts.get(id as usize)?)
    }

    fn name(&self, offset: u32) -> &'a [u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest[..rest.len().min(LONGEST_NAME)].split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// `struct in { int a, b; }; typedef struct in alias; struct out { int a:3; alias c; struct in; };`
#[cfg(any(test, feature = "fuzzing"))]
pub fn sample() -> Vec<u8> {
    let strings = b"\0in\0a\0b\0alias\0out\0c\0";
    let types: &[&[u32]] = &[
        &[0, 1 << 24, 4, 32],
        &[1, 4 << 24 | 2, 8, 4, 1, 0, 6, 1, 32],
        &[8, 8 << 24, 2],
        &[14, 1 << 31 | 4 << 24 | 3, 20, 4, 1, 3 << 24, 18, 3, 32, 0, 2, 96],
    ];
    file(&types.concat(), strings)
}

#[cfg(any(test, feature = "fuzzing"))]
fn file(types: &[u32], strings: &[u8]) -> Vec<u8> {
    let len = types.len() as u32 * 4;
    let header = [u32::from(MAGIC) | 1 << 16, 24, 0, len, len, strings.len() as u32];
    header.iter().chain(types).flat_map(|word| word.to_ne_bytes()).chain(strings.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_through_aliases_and_anonymous_structs() {
        let btf = sample();
        let types = Types::parse(&btf).unwrap();
        let offsets = ["in.b", "out.a", "out.c.b", "out.b", "out.d", "out.a.b"].map(|path| types.offset(path));
        assert_eq!(offsets, [Some(4), Some(0), Some(8), Some(16), None, None]);
        assert_eq!(types.size("out"), Some(20));
    }

    #[test]
    fn a_struct_that_holds_itself_many_times_is_no_endless_search() {
        let types = [vec![1, 4 << 24 | 99, 8], [0, 1, 0].repeat(99)].concat();
        assert_eq!(Types::parse(&file(&types, b"\0a\0")).unwrap().offset("a.b"), None);
    }

    #[test]
    fn a_cut_file_is_refused() {
        let btf = sample();
        assert!((0..btf.len()).all(|len| Types::parse(&btf[..len]).is_err()));
    }
}
