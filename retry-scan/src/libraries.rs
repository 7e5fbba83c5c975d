//! The libraries that retry, and what each does unless it is told otherwise. A library is one entry of `ALL`.

use crate::Language::{self, Go, Java, JavaScript, Python, Rust};
use crate::words::shares_identifier;

/// Its lists have spaces between their items. A phrase is written without spaces, and matches whole words.
pub struct Library {
    pub name: &'static str,
    language: Language,
    /// What a file that uses it has in its imports: any of these.
    imports: &'static str,
    /// The names by which it is called, with or without its module. One that starts with a dot is a method of anything.
    calls: &'static str,
    /// Such a call only sets up a client, whose attempts are made elsewhere.
    pub only_sets_up: bool,
    /// Such a call starts a builder, whose settings are in the calls that are chained to it.
    pub is_builder: bool,
    /// Whether such a call retries at all.
    retries: Setting,
    cap: Setting,
    delay: Setting,
}

/// What holds by default, and the phrases in a call that turn it on, turn it off, or leave it to something unseen.
struct Setting {
    usual: Option<bool>,
    on: &'static str,
    off: &'static str,
    unseen: &'static str,
}

const ON: Setting = on_unless("");
const UNKNOWN: Setting = unknown_unless("");
/// It has a cap and a delay.
const SAFE: Library = Library {
    name: "",
    language: Python,
    imports: "",
    calls: "",
    only_sets_up: false,
    is_builder: false,
    retries: ON,
    cap: ON,
    delay: ON,
};
const FOREVER: Setting = on_unless("forever:true retries:Infinity");
const CELERY_CAP: Setting = Setting { unseen: "base= retry_kwargs", ..on_unless("max_retries=None") };

const fn on_unless(off: &'static str) -> Setting {
    Setting { usual: Some(true), on: "", off, unseen: "" }
}

const fn off_unless(on: &'static str) -> Setting {
    Setting { usual: Some(false), on, off: "", unseen: "" }
}

const fn unknown_unless(on: &'static str) -> Setting {
    Setting { usual: None, on, off: "", unseen: "" }
}

static ALL: &[Library] = &[
    Library {
        name: "tenacity",
        imports: "tenacity",
        calls: "retry Retrying AsyncRetrying",
        cap: Setting { off: "stop=stop_never stop=tenacity.stop_never", ..off_unless("stop") },
        delay: Setting { off: "wait=wait_none wait=tenacity.wait_none", ..off_unless("wait") },
        ..SAFE
    },
    Library {
        name: "backoff",
        imports: "backoff",
        calls: "backoff.on_exception backoff.on_predicate",
        cap: off_unless("max_tries max_time"),
        ..SAFE
    },
    Library {
        name: "retrying",
        imports: "retrying",
        calls: "retry",
        cap: off_unless("stop_max_attempt_number stop_max_delay stop_func"),
        delay: unknown_unless("wait_fixed wait_exponential_multiplier wait_random_max"),
        ..SAFE
    },
    Library { name: "stamina", imports: "stamina", calls: "retry retry_context", ..SAFE },
    Library {
        name: "urllib3",
        imports: "urllib3 requests.adapters",
        calls: "Retry",
        only_sets_up: true,
        retries: on_unless("Retry(0 Retry(False total=0 total=False"),
        delay: off_unless("backoff_factor"),
        ..SAFE
    },
    Library {
        name: "Celery",
        imports: "celery",
        calls: ".task task shared_task",
        retries: off_unless("autoretry_for"),
        cap: CELERY_CAP,
        ..SAFE
    },
    Library { name: "Celery", imports: "celery", calls: "self.retry", cap: CELERY_CAP, ..SAFE },
    Library {
        name: "p-retry",
        language: JavaScript,
        imports: "p-retry",
        calls: "pRetry p_retry_1.default",
        cap: FOREVER,
        ..SAFE
    },
    Library {
        name: "async-retry",
        language: JavaScript,
        imports: "async-retry",
        calls: "retry asyncRetry async_retry_1.default",
        cap: FOREVER,
        ..SAFE
    },
    Library {
        name: "promise-retry",
        language: JavaScript,
        imports: "promise-retry",
        calls: "promiseRetry",
        cap: FOREVER,
        ..SAFE
    },
    Library {
        name: "retry",
        language: JavaScript,
        imports: "retry",
        calls: "retry.operation",
        only_sets_up: true,
        cap: FOREVER,
        ..SAFE
    },
    Library {
        name: "axios-retry",
        language: JavaScript,
        imports: "axios-retry",
        calls: "axiosRetry",
        only_sets_up: true,
        cap: FOREVER,
        delay: off_unless("retryDelay"),
        ..SAFE
    },
    Library {
        name: "retryablehttp",
        language: Go,
        imports: "go-retryablehttp",
        calls: "retryablehttp.NewClient",
        only_sets_up: true,
        ..SAFE
    },
    Library {
        name: "cenkalti/backoff",
        language: Go,
        imports: "cenkalti/backoff",
        calls: "backoff.Retry backoff.RetryNotify backoff.RetryWithData backoff.RetryNotifyWithData",
        cap: unknown_unless("WithMaxRetries WithMaxTries WithMaxElapsedTime NewExponentialBackOff"),
        delay: Setting { off: "ZeroBackOff", ..unknown_unless("NewExponentialBackOff NewConstantBackOff") },
        ..SAFE
    },
    Library {
        name: "retry-go",
        language: Go,
        imports: "avast/retry-go",
        calls: "retry.Do retry.DoWithData",
        cap: UNKNOWN,
        ..SAFE
    },
    Library {
        name: "client-go",
        language: Go,
        imports: "client-go/util/retry",
        calls: "retry.OnError",
        delay: unknown_unless("DefaultRetry DefaultBackoff"),
        ..SAFE
    },
    Library {
        name: "resilience4j",
        language: Java,
        imports: "resilience4j.retry",
        calls: "Retry Retry.decorateSupplier Retry.decorateCallable Retry.decorateRunnable Retry.decorateFunction \
            Retry.decorateCheckedSupplier Retry.decorateCheckedRunnable Retry.decorateCheckedFunction \
            Retry.decorateCompletionStage .executeSupplier .executeCallable .executeRunnable .executeCheckedSupplier \
            .executeCompletionStage .withRetry",
        cap: unknown_unless("Retry.ofDefaults"),
        delay: unknown_unless("Retry.ofDefaults"),
        ..SAFE
    },
    Library {
        name: "resilience4j",
        language: Java,
        imports: "resilience4j.retry",
        calls: "RetryConfig.custom",
        only_sets_up: true,
        is_builder: true,
        retries: on_unless("maxAttempts(1)"),
        cap: on_unless("maxAttempts(Integer.MAX_VALUE)"),
        delay: Setting {
            unseen: "intervalFunction intervalBiFunction",
            ..on_unless("Duration.ZERO Duration.ofMillis(0) Duration.ofSeconds(0)")
        },
    },
    Library {
        name: "Spring Retry",
        language: Java,
        imports: "springframework.retry",
        calls: "Retryable",
        cap: Setting { unseen: "maxAttemptsExpression interceptor=", ..on_unless("maxAttempts=Integer.MAX_VALUE") },
        // `delay = 0` only means that `value` holds, which is a second by default.
        delay: Setting { unseen: "delayExpression interceptor=", ..on_unless("Backoff(0) Backoff(value=0)") },
        ..SAFE
    },
    Library {
        name: "Spring Retry",
        language: Java,
        imports: "springframework.retry",
        calls: "RetryTemplate.builder",
        only_sets_up: true,
        is_builder: true,
        retries: on_unless("maxAttempts(1)"),
        cap: Setting { unseen: "customPolicy", ..on_unless("infiniteRetry maxAttempts(Integer.MAX_VALUE)") },
        delay: Setting {
            unseen: "customBackoff",
            ..off_unless("fixedBackoff exponentialBackoff uniformRandomBackoff")
        },
    },
    Library {
        name: "Spring Retry",
        language: Java,
        imports: "springframework.retry",
        calls: "RetryTemplate().execute RetryTemplate.defaultInstance().execute",
        delay: off_unless(""),
        ..SAFE
    },
    Library {
        name: "Spring Retry",
        language: Java,
        imports: "springframework.retry",
        calls: "retryTemplate.execute .retryTemplate.execute",
        cap: UNKNOWN,
        delay: UNKNOWN,
        ..SAFE
    },
    Library {
        name: "Failsafe",
        language: Java,
        imports: "failsafe.RetryPolicy",
        calls: "Failsafe.with",
        cap: UNKNOWN,
        delay: UNKNOWN,
        ..SAFE
    },
    Library {
        name: "backon",
        language: Rust,
        imports: "backon",
        calls: ".retry",
        cap: Setting {
            off: "without_max_times",
            ..unknown_unless("with_max_times ExponentialBuilder ConstantBuilder FibonacciBuilder")
        },
        delay: unknown_unless("ExponentialBuilder ConstantBuilder FibonacciBuilder"),
        ..SAFE
    },
    Library {
        name: "tokio-retry",
        language: Rust,
        imports: "tokio_retry",
        calls: "Retry::spawn RetryIf::spawn",
        cap: unknown_unless("take"),
        delay: unknown_unless("ExponentialBackoff FibonacciBackoff FixedInterval"),
        ..SAFE
    },
    Library {
        name: "backoff",
        language: Rust,
        imports: "backoff::",
        calls: "retry retry_notify",
        cap: UNKNOWN,
        delay: unknown_unless("ExponentialBackoff ExponentialBackoffBuilder"),
        ..SAFE
    },
];

/// Those that a file imports. Some languages name modules in strings, so this is given the source as it is.
pub fn imported(language: Language, source: &str) -> Vec<&'static Library> {
    let is_import = |line: &&str| {
        language != Python
            || ["import ", "from "].iter().any(|it| line.trim_start_matches([' ', '\t', '\u{feff}']).starts_with(it))
    };
    let has =
        |module: &str| source.contains(module) && source.lines().filter(is_import).any(|line| has_phrase(line, module));
    ALL.iter().filter(|it| it.language == language && it.imports.split(' ').any(has)).collect()
}

fn has_phrase(text: &str, phrase: &str) -> bool {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    text.match_indices(phrase).any(|(at, _)| {
        !(text[..at].ends_with(is_word)
            || (phrase.ends_with(is_word) && text[at + phrase.len()..].starts_with(is_word)))
    })
}

pub fn find(imported: &[&'static Library], callee: &str) -> Option<&'static Library> {
    // TypeScript compiles a call of an import to `(0, module_1.default)(…)`.
    let callee = callee.trim_start_matches("(0,").trim_end_matches(')').trim();
    // Java's `RetryConfig.<Reply>custom`
    let untyped =
        callee.split_once(".<").zip(callee.rsplit_once('>')).map(|((owner, _), (_, name))| format!("{owner}.{name}"));
    let callee: String = untyped.as_deref().unwrap_or(callee).split_whitespace().collect();
    let is_called = |library: &Library, call: &str| {
        let Some((owner, end)) = callee.len().checked_sub(call.len()).and_then(|at| callee.split_at_checked(at)) else {
            return false;
        };
        let is_module = owner.ends_with(['.', ':']) && shares_identifier(owner, library.imports);
        (end == call || (library.language == JavaScript && end.eq_ignore_ascii_case(call)))
            && (call.starts_with('.') || owner.is_empty() || is_module)
    };
    imported.iter().copied().find(|library| library.calls.split_whitespace().any(|call| is_called(library, call)))
}

impl Library {
    /// The cap and the delay that these settings give, or None if they give no retries.
    pub fn judge(&self, settings: &str) -> Option<(Option<bool>, Option<bool>)> {
        let text: String = settings.split_whitespace().collect();
        let are_elsewhere = text.contains("**")
            || text.contains("...")
            || (self.language == JavaScript
                && !text.contains('{')
                && text.trim_start_matches("(0,").replace(",)", ")").contains(','))
            || (self.is_builder && !text.contains(".build()"));
        let judge = |Setting { usual, on, off, unseen }: &Setting, are_elsewhere: bool| {
            let has = |phrases: &str| phrases.split_whitespace().any(|phrase| has_phrase(&text, phrase));
            match () {
                () if has(unseen) => None,
                () if has(off) => Some(false),
                () if has(on) => Some(true),
                () => usual.filter(|_| !are_elsewhere),
            }
        };
        (judge(&self.retries, false) == Some(true))
            .then(|| (judge(&self.cap, are_elsewhere), judge(&self.delay, are_elsewhere)))
    }
}
