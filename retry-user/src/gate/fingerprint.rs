//! A name for a finding that holds when lines move, ports change and tests are added. Baselines store it, so how it is
//! made must not change.

use std::net::SocketAddr;

use retry_core::Frame;
use retry_core::judge::Finding;
use siphasher::sip::SipHasher13;

use super::repository::Repository;
use crate::metrics::labels;

pub fn fingerprint(finding: &Finding, operation: Option<&str>, repository: &Repository) -> String {
    let mut parts = vec![finding.kind.name().to_owned()];
    parts.extend(finding.code().filter(|frame| frame.file.is_some() || frame.function.is_some()).flat_map(|frame| {
        // The line's text tells two loops of one function apart.
        [file_of(frame, repository), frame.function.clone(), frame.source.clone()].map(Option::unwrap_or_default)
    }));
    // Where the code is not known, what it asks and of whom must do.
    if finding.code().all(|frame| frame.function.is_none()) {
        let target = match finding.target.replace('*', "0").parse::<SocketAddr>() {
            Ok(_) => finding.hostname.clone().unwrap_or_default(),
            // A baseline holds when a loop comes to meet more addresses.
            Err(_) if finding.targets.is_some() => String::new(),
            Err(_) => labels::target(&finding.target).to_string(),
        };
        parts.extend([finding.service.clone().unwrap_or_default(), target, operation.unwrap_or_default().to_owned()]);
    }
    format!("{:016x}", SipHasher13::new().hash(parts.join("\0").as_bytes()))
}

/// Outside the repository, only its name holds from one machine to the next.
pub fn file_of(frame: &Frame, repository: &Repository) -> Option<String> {
    let file = frame.file.as_deref()?;
    repository.path_of(file).or_else(|| file.rsplit('/').next().map(str::to_owned))
}
