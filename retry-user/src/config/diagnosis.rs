//! What is wrong with a config file, in one line: where, what, and what was probably meant.

use std::ops::Range;

use toml::{Table, Value};

const LONGEST_QUOTE: usize = 60;

#[derive(Debug)]
pub struct Mistake {
    offset: usize,
    message: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self::at(error.span().unwrap_or(0..0), error.message())
    }
}

impl Mistake {
    pub fn at(span: Range<usize>, message: &str) -> Self {
        Self { offset: span.start, message: message.to_owned() }
    }

    /// `7: unknown key `wait`; did you mean `waits`?`
    pub fn explain(&self, text: &str) -> String {
        let number = text.get(..self.offset).unwrap_or_default().split('\n').count();
        let line = text.lines().nth(number - 1).unwrap_or_default().split(" #").next().unwrap_or_default().trim();
        let quoted: String = line.chars().take(LONGEST_QUOTE).collect();
        // serde lists the word that it did not know, and then those that it does, each in backticks.
        let mut words = self.message.split('`').skip(1).step_by(2);
        let (unknown, known): (_, Vec<_>) = (words.next().unwrap_or_default(), words.collect());
        let nearest = known.iter().max_by_key(|it| (strsim::jaro_winkler(&unknown.to_lowercase(), it) * 1e6) as u64);
        let what = match nearest {
            Some(nearest) if self.message.starts_with("unknown field") => {
                let home = home_of(unknown).map(|section| format!(" `{unknown}` is a key of [{section}]."));
                format!("unknown key `{unknown}`; did you mean `{nearest}`?{}", home.unwrap_or_default())
            }
            Some(nearest) if self.message.starts_with("unknown variant") => {
                format!("`{quoted}`: unknown value `{unknown}`; did you mean `{nearest}`?")
            }
            _ => format!("`{quoted}`: {}", plain_words(&self.message)),
        };
        format!("{number}: {what}")
    }
}

fn plain_words(message: &str) -> String {
    let words = [
        ("expected usize", "expected a whole number of 1 or more"),
        ("expected u64", "expected a whole number of 1 or more"),
        ("expected u32", "expected a whole number of 1 or more"),
        ("expected u16", "expected an HTTP status"),
        ("expected f64", "expected a number"),
        ("expected a sequence", "expected a list in [ ], or a section in [[ ]]"),
        ("invalid socket address syntax", r#"expected an address and port, such as "127.0.0.1:10066""#),
    ];
    words.iter().fold(message.replace('\n', "; "), |message, (jargon, plain)| message.replace(jargon, plain))
}

/// The first section that has this key, for one that was put in another.
fn home_of(key: &str) -> Option<String> {
    fn search(table: &Table, key: &str) -> Option<String> {
        table.iter().find_map(|(name, value)| match value {
            Value::Table(inner) if inner.contains_key(key) => Some(name.clone()),
            Value::Table(inner) => Some(format!("{name}.{}", search(inner, key)?)),
            _ => None,
        })
    }
    search(&toml::from_str(super::DEFAULTS).ok()?, key)
}
