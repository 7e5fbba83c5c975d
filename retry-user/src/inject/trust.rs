//! Has a command trust the responder's authority, through its environment. The machine's trust store is not touched.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::text_file;

const LONGEST_BUNDLE: u64 = 16 << 20;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// What a variable that names a file of authorities stands for while it is not set.
#[derive(Clone, Copy, PartialEq)]
enum Unset {
    /// The system's.
    System,
    /// None beyond those that are built in.
    Empty,
    /// Something that another variable or a hook covers.
    Covered,
}

const VARIABLES: [(&str, Unset); 7] = [
    ("SSL_CERT_FILE", Unset::System),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", Unset::System),
    ("CURL_CA_BUNDLE", Unset::System),
    ("NODE_EXTRA_CA_CERTS", Unset::Empty),
    ("REQUESTS_CA_BUNDLE", Unset::Covered),
    ("AWS_CA_BUNDLE", Unset::Covered),
    (retry_hooks::AUTHORITY, Unset::Empty),
];

/// Dropping it deletes its files.
pub struct Trust {
    files: Vec<(&'static str, PathBuf)>,
    _folder: TempDir,
}

/// The variables that are to be set, each with the certificates that it stands for now.
fn bundles() -> impl Iterator<Item = (&'static str, String)> {
    VARIABLES.into_iter().filter_map(|(name, unset)| {
        let system = || openssl_probe::probe().cert_file.filter(|_| unset == Unset::System);
        let path = env::var_os(name).map(PathBuf::from).or_else(system);
        let is_wanted = path.as_ref().map_or(unset != Unset::Covered, |path| path.is_file());
        is_wanted.then(|| (name, path.as_deref().map(certificates_in).unwrap_or_default()))
    })
}

/// The file may hold a key too, which must not be copied.
fn certificates_in(path: &Path) -> String {
    let bytes = text_file::read(path, LONGEST_BUNDLE).ok().flatten().unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split(BEGIN).skip(1).filter_map(|rest| Some(format!("{BEGIN}{}{END}\n", rest.split_once(END)?.0))).collect()
}

/// Every authority that the environment has a command trust, in PEM.
pub fn trusted() -> String {
    bundles().map(|(_, certificates)| certificates).collect()
}

impl Trust {
    pub fn write(authority: &str) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("retryscope-trust-").tempdir_in("/tmp")?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let write = |(name, certificates): (&'static str, String)| {
            let path = folder.path().join(format!("{name}.pem"));
            fs::write(&path, certificates + authority)?;
            fs::set_permissions(&path, Permissions::from_mode(0o644))?;
            Ok((name, path))
        };
        Ok(Self { files: bundles().map(write).collect::<Result<_>>()?, _folder: folder })
    }

    pub fn load_into(&self, command: &mut Command) {
        command.envs(self.files.iter().map(|(name, path)| (name, path)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_beside_the_certificates_is_not_copied() {
        let (file, certificate) = (tempfile::NamedTempFile::new().unwrap(), format!("{BEGIN}\nAA\n{END}\n"));
        fs::write(&file, format!("{certificate}-----BEGIN PRIVATE KEY-----\nBB\n{certificate}")).unwrap();
        assert_eq!(certificates_in(file.path()), certificate.repeat(2));
    }
}
