//! What one file holds, and what only all the files together can say: which calls are of the project's own wrappers.

use std::path::Path;

use foldhash::HashMap;

use crate::outliers::Handling;
use crate::rules::{Handler, Hit, Scope, wrappers};
use crate::syntax::File;
use crate::{Language, Mechanism, Piece, words};

const LINES_SHOWN: usize = 12;
const LONGEST_LINE: usize = 120;

#[derive(Default)]
pub struct Found {
    pub pieces: Vec<Piece>,
    pub handlings: Vec<Handling>,
    /// Functions that retry for others, with their caps and delays.
    wrappers: Vec<(Language, String, [Option<bool>; 2])>,
    /// Calls that may be of those, and whether that is evident anyway, and which argument is the work.
    uses: Vec<(Piece, bool, usize)>,
    /// Functions that run an argument at most once, by a hash of their names, with its place.
    single_runs: Vec<(u64, usize)>,
    /// How many functions have each name, by a hash of it.
    definitions: HashMap<u64, u32>,
}

fn key(language: Language, name: &str) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), (language, name))
}

impl Found {
    /// Says whether it has read each function.
    pub fn add_file(&mut self, path: &Path, file: &File) -> bool {
        let mut read = 0;
        for scope in file.functions.iter().filter_map(|function| Scope::new(file, function)) {
            read += 1;
            let hits = scope.hits();
            *self.definitions.entry(key(file.language, scope.name)).or_default() += 1;
            if hits.is_empty() && scope.function.decorators.iter().all(|it| !words::tells_of_retries(file.at(it))) {
                let places = wrappers::runs_once(&scope).into_iter();
                self.single_runs.extend(places.map(|place| (key(file.language, scope.name), place)));
            }
            for used in
                wrappers::uses(&scope).into_iter().filter(|it| hits.iter().all(|hit| hit.start != it.span.start))
            {
                let hit = Hit { library: Some(used.name), ..Hit::new(&used.span, Mechanism::Library, None, None) };
                self.uses.push((piece(path, &scope, &hit, 1), used.is_evident, used.place));
            }
            for hit in hits {
                let (names, found) = (wrappers::names_of(&scope, &hit), piece(path, &scope, &hit, LINES_SHOWN));
                self.wrappers
                    .extend(names.into_iter().map(|name| (file.language, name.to_owned(), [hit.cap, hit.delay])));
                self.handlings.extend(hit.handlers.into_iter().map(|Handler { error, start, is_retried }| {
                    let line = file.line_of(start);
                    let piece = Piece {
                        line,
                        is_accepted: is_accepted(file, line),
                        excerpt: excerpt(file, line, line),
                        ..found.clone()
                    };
                    Handling { piece, error, is_retried }
                }));
                self.pieces.push(found);
            }
        }
        read == file.functions.len()
    }

    pub fn merge(&mut self, other: Self) {
        self.pieces.extend(other.pieces);
        self.handlings.extend(other.handlings);
        self.wrappers.extend(other.wrappers);
        self.uses.extend(other.uses);
        self.single_runs.extend(other.single_runs);
        other.definitions.into_iter().for_each(|(name, count)| *self.definitions.entry(name).or_default() += count);
    }

    /// What a wrapper lacks is told of the wrapper, and not again of each use.
    pub fn resolve_wrappers(&mut self) {
        let mut wrappers = HashMap::<_, Vec<_>>::default();
        self.wrappers
            .iter()
            .for_each(|(language, name, has)| wrappers.entry(key(*language, name)).or_default().push(*has));
        let mut single_runs = HashMap::<_, u32>::default();
        self.single_runs.iter().for_each(|it| *single_runs.entry(*it).or_default() += 1);
        for (mut piece, is_evident, place) in std::mem::take(&mut self.uses) {
            let name = piece.library.as_deref().unwrap_or_default();
            let (own, count) =
                (wrappers.get(&key(piece.language, name)), self.definitions.get(&key(piece.language, name)));
            // A name such as `run` may be any other function's too.
            let is_telling = words::tells_of_retries(name) || (count == Some(&1) && words::parts(name).count() > 1);
            let is_run_once = count.is_some() && single_runs.get(&(key(piece.language, name), place)) == count;
            if let Some(own) = own.filter(|_| is_telling) {
                [piece.cap, piece.delay] =
                    [0, 1].map(|part| own.iter().all(|has| has[part] == Some(true)).then_some(true));
            } else if !is_evident || is_run_once {
                continue;
            }
            self.pieces.push(piece);
        }
    }
}

fn piece(path: &Path, scope: &Scope, hit: &Hit, shown: usize) -> Piece {
    let (file, line) = (scope.file, scope.file.line_of(hit.start));
    let lines = [hit.span.start, hit.span.end.saturating_sub(1)].map(|at| file.line_of(at));
    Piece {
        file: path.to_owned(),
        line,
        lines,
        function: Some(scope.name.to_owned()).filter(|name| !name.is_empty()),
        language: file.language,
        mechanism: hit.mechanism,
        library: hit.library.clone(),
        cap: hit.cap,
        delay: hit.delay,
        is_reconnect: hit.is_reconnect,
        only_sets_up: hit.only_sets_up,
        is_accepted: is_accepted(file, line),
        excerpt: excerpt(file, line, lines[1].min(line + shown as u32 - 1)),
    }
}

/// Comments have been blanked, so those right above a line are among the blank lines before it.
fn is_accepted(file: &File, line: u32) -> bool {
    let above = &file.text[..file.lines[line as usize - 1]];
    let first = if above.trim_end().is_empty() { 1 } else { file.line_of(above.trim_end().len()) + 1 };
    file.acceptances.iter().any(|&at| (first..=line).contains(&file.line_of(at)))
}

/// Each string is `"…"`, and the lines lose the first one's indentation.
fn excerpt(file: &File, first: u32, last: u32) -> Vec<String> {
    let lines: Vec<_> =
        file.text[file.lines[first as usize - 1]..].lines().take((last + 1).saturating_sub(first) as usize).collect();
    let margin = lines.first().map_or(0, |line| line.len() - line.trim_ascii_start().len());
    let shown = |line: &str| {
        let line = line[margin.min(line.len() - line.trim_ascii_start().len())..].trim_end().replace('\t', "    ");
        let parts = line
            .split('"')
            .enumerate()
            .map(|(place, part)| if place % 2 == 1 && part.trim().is_empty() { "…" } else { part });
        parts.collect::<Vec<_>>().join("\"").chars().take(LONGEST_LINE).collect()
    };
    lines.into_iter().map(shown).collect()
}
