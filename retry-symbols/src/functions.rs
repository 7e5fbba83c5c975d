//! The functions that the user asks to have watched: how they are written, and where they are.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use retry_ebpf::returns::{Watched, fails_on};
use serde::{Deserialize, Serialize};

use crate::binary::{Binary, Function, Opened, demangled, without_arguments};

const MOST_FUNCTIONS: usize = 32;
/// Overloads and instances of one name, and all their return instructions.
const MOST_PLACES: usize = 64;
const SUGGESTIONS: usize = 3;
const FAILURES: [(&str, u8); 6] = [
    ("negative", fails_on::NEGATIVE),
    ("nonzero", fails_on::NON_ZERO),
    ("zero", fails_on::ZERO),
    ("null", fails_on::NULL),
    ("false", fails_on::FALSE),
    ("error", fails_on::ERROR),
];

/// `BINARY:SYMBOL[=FAILURE]`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Wanted {
    binary: PathBuf,
    symbol: String,
    /// A place in `FAILURES`.
    failure: Option<usize>,
}

/// Where to probe a function, and how to read its result.
pub struct Found {
    /// The program or library that defines it.
    pub file: Opened,
    /// As the user wrote it.
    pub name: String,
    /// But for its number.
    pub watched: Watched,
    /// Offsets in the file, of its first instructions.
    pub entries: Vec<u64>,
    /// And of its return instructions.
    pub ends: Vec<u64>,
}

impl FromStr for Wanted {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts =
            text.split_once(':').filter(|(binary, symbol)| !binary.is_empty() && !symbol.starts_with([':', '=']));
        let (binary, rest) =
            parts.filter(|(_, rest)| !rest.is_empty()).ok_or("give BINARY:SYMBOL, such as ./shop:reserve_stock")?;
        // C++ has operators with this sign in their names.
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|it| it.is_ascii_alphabetic() || it == '-');
        let (symbol, word) = rest.rsplit_once('=').filter(|(_, word)| is_word(word)).unzip();
        let failure = word.map(|word| FAILURES.iter().position(|(name, _)| *name == word.replace('-', "")));
        let unknown = "after `=`, give what failure is: negative, nonzero, zero, null, false or error";
        let (symbol, failure) = (symbol.unwrap_or(rest), failure.map(|known| known.ok_or(unknown)).transpose()?);
        Ok(Self { binary: binary.into(), symbol: symbol.into(), failure })
    }
}

impl TryFrom<String> for Wanted {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Wanted> for String {
    fn from(wanted: Wanted) -> Self {
        wanted.failure.map_or_else(|| wanted.to_string(), |failure| format!("{wanted}={}", FAILURES[failure].0))
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.binary.display(), self.symbol)
    }
}

/// An error may quote a file's symbols, so escape it before it reaches a terminal.
pub fn find_all(wanted: &[Wanted]) -> Result<Vec<Found>> {
    ensure!(
        wanted.len() <= MOST_FUNCTIONS,
        "{} functions are too many to watch; give at most {MOST_FUNCTIONS}",
        wanted.len()
    );
    let mut all = Vec::<Found>::new();
    for one in wanted {
        let cannot = |reason: &dyn fmt::Display| anyhow!("cannot watch {one}: {reason}");
        let found = one.find().map_err(|error| cannot(&error))?;
        let is_known = |it: &Found| {
            it.file.identity == found.file.identity && it.entries.iter().any(|at| found.entries.contains(at))
        };
        ensure!(!all.iter().any(is_known), cannot(&"it is named twice; name it once"));
        all.push(found);
    }
    Ok(all)
}

/// Without a C++ function's parameters.
fn bare(name: &str) -> &str {
    name.strip_suffix(" const")
        .unwrap_or(name)
        .rsplit_once('(')
        .filter(|(_, rest)| rest.ends_with(')') || rest.ends_with("const"))
        .map_or(name, |it| it.0)
}

/// Also without template arguments, and with a trait's method as its type's: `<a::B<T> as C>::d` is `a::B::d`.
fn plain(name: &str) -> String {
    let name = bare(name);
    let of_trait =
        name.strip_prefix('<').and_then(|rest| Some((rest.split_once(" as ")?.0, rest.rsplit_once(">::")?.1)));
    let name = of_trait.map_or_else(|| name.to_owned(), |(kind, method)| format!("{kind}::{method}"));
    if name.contains("operator") { name } else { without_arguments(&name) }
}

impl Wanted {
    fn find(&self) -> Result<Found> {
        let in_path = || {
            let path = std::env::var_os("PATH").filter(|_| self.binary.parent() == Some(Path::new("")))?;
            std::env::split_paths(&path).find_map(|folder| Opened::at(&folder.join(&self.binary)))
        };
        let file = Opened::at(&self.binary).or_else(in_path).context("there is no such file to read; give its path")?;
        let places = file.read(|binary| self.places(binary));
        let (watched, entries, ends) =
            places.context("it is no program or library for this machine; give an ELF file, not a script")??;
        Ok(Found { file, name: self.symbol.clone(), watched, entries, ends })
    }

    fn watched(&self, binary: &Binary, function: &Function) -> Result<Watched> {
        let chosen = self.failure.map(|failure| FAILURES[failure].1);
        if !binary.is_go() {
            ensure!(
                chosen != Some(fails_on::ERROR),
                "only Go has `error` results; give negative, nonzero, zero, null or false"
            );
            return Ok(Watched { fails_on: chosen.unwrap_or(fails_on::NEGATIVE), ..Watched::ZERO });
        }
        ensure!(binary.is_recent_go(), "Go passes results in registers only from 1.18 on; build it with a later Go");
        let signature = binary.go_signature(function);
        let signature =
            signature.context("only debug information says where a Go result is; link it without -s and -w")?;
        let fails_on = chosen.unwrap_or(fails_on::ERROR);
        let result = if fails_on == fails_on::ERROR { signature.error } else { Some(0) };
        let result =
            result.context("its last result is no `error`, or is past the registers; say what its first result fails with, or watch its caller")?;
        Ok(Watched { number: 0, fails_on, is_go: 1, request: signature.request, result: result.into() })
    }

    fn places(&self, binary: &Binary) -> Result<(Watched, Vec<u64>, Vec<u64>)> {
        let is_meant = |name: &[u8]| {
            let readable = demangled(name);
            name == self.symbol.as_bytes() || [&readable, bare(&readable), &plain(&readable)].contains(&&*self.symbol)
        };
        let mut functions = binary.functions(is_meant);
        // Go's instances for single types only call the one for their shape.
        let has_shapes = functions.iter().any(|function| function.name.contains("[go.shape"));
        functions.retain(|function| !has_shapes || function.name.contains("[go.shape"));
        functions.dedup_by_key(|function| function.address);
        ensure!(!functions.is_empty(), "it defines no such function; {}", self.suggestion(binary));
        let entries: Vec<_> = functions.iter().filter_map(|function| binary.offset(function.address)).collect();
        let mut ends = Vec::new();
        for function in &functions {
            let returns = binary.instructions(function).map(|it| it.returns).filter(|returns| !returns.is_empty());
            ends.extend(
                returns.context("it has no return instruction to probe; watch the function that it ends by calling")?,
            );
        }
        ensure!(
            entries.len() + ends.len() <= MOST_PLACES,
            "it has over {MOST_PLACES} places to probe; give one instance's mangled name"
        );
        let watched = self.watched(binary, &functions[0])?;
        for other in &functions[1..] {
            ensure!(
                self.watched(binary, other)? == watched,
                "its instances use different registers; name one, such as {}",
                other.name
            );
        }
        Ok((watched, entries, ends))
    }

    fn suggestion(&self, binary: &Binary) -> String {
        let closeness = |name: &str| {
            let last = name.rsplit([':', '.']).next().unwrap_or(name);
            strsim::normalized_levenshtein(name, &self.symbol).max(strsim::normalized_levenshtein(last, &self.symbol))
                + f64::from(name.contains(&self.symbol)) / 2.0
        };
        let names = binary.functions(|_| true).into_iter().map(|function| plain(&demangled(function.name.as_bytes())));
        let mut near: Vec<_> =
            names.map(|name| (closeness(&name), name)).filter(|(closeness, _)| *closeness > 0.6).collect();
        near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        near.dedup();
        let near: Vec<_> = near.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect();
        if near.is_empty() {
            "it may be inlined, stripped, or in a library: name that library, or build with symbols".to_owned()
        } else {
            format!("did you mean {}?", near.join(" or "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_or_a_traits_method_has_a_plain_name() {
        let names = [
            "shop::take<std::pair<int, int> >(int)",
            "<shop::Stock<T> as shop::Store>::take",
            "A::operator<(A)",
            "main.(*T).f",
        ];
        assert_eq!(names.map(plain), ["shop::take", "shop::Stock::take", "A::operator<", "main.(*T).f"]);
    }

    #[test]
    fn a_name_may_hold_colons_and_signs() {
        let parsed = |text: &str| text.parse::<Wanted>().map(String::from);
        assert_eq!(parsed("./a:shop::Stock::reserve").unwrap(), "./a:shop::Stock::reserve");
        assert_eq!(parsed("a:Stock::operator==").unwrap(), "a:Stock::operator==");
        assert_eq!(parsed("a:open=non-zero").unwrap(), "a:open=nonzero");
        assert!(["a", "a:", ":f", "a::f", "a:=null", "a:f=nil"].iter().all(|text| parsed(text).is_err()));
    }
}
