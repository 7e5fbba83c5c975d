//! Which services and targets a setting is for.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::model::{Address, Target};

/// Text in which `*` stands for anything, and `?` for one character.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct Glob(WildMatch);

impl From<String> for Glob {
    fn from(text: String) -> Self {
        Self(WildMatch::new(&text))
    }
}

impl Glob {
    /// Whether the pattern fits the whole of `text`. Case matters.
    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }

    /// Reports show `python3 app.py` as `python3`, so either matches.
    pub fn matches_service(&self, service: &str) -> bool {
        self.matches(service) || service.split_once(' ').is_some_and(|(program, _)| self.matches(program))
    }
}

/// `10.0.3.0/24:5432`, `[fd00::/64]:5432`, or an address with no prefix length or no port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Peers {
    network: IpNet,
    port: Option<u16>,
}

impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = |text: &str| {
            let text = text.trim_start_matches('[').trim_end_matches(']');
            text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        };
        let with_port = || {
            let (address, port) = text.rsplit_once(':')?;
            Some(Self { network: network(address)?, port: Some(port.parse().ok()?) })
        };
        let peers = network(text).map(|network| Self { network, port: None }).or_else(with_port);
        peers.ok_or_else(|| {
            format!("`{text}` is no address; write it like 10.0.3.7:5432, 10.0.3.0/24:5432 or [fd00::/64]:5432")
        })
    }
}

impl TryFrom<String> for Peers {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Peers {
    pub(crate) fn contains(&self, peer: &SocketAddr) -> bool {
        self.network.contains(&peer.ip()) && self.port.is_none_or(|port| port == peer.port())
    }

    pub(crate) fn narrowness(&self) -> (u8, bool) {
        (self.network.prefix_len(), self.port.is_some())
    }

    /// The same peers, however they were written.
    pub(crate) fn truncated(self) -> Self {
        Self { network: self.network.trunc(), ..self }
    }

    /// Those of this narrowness that hold the peer. None if its address is too short for that.
    pub(crate) fn around(peer: &SocketAddr, (prefix_len, has_port): (u8, bool)) -> Option<Self> {
        Some(Self { network: IpNet::new(peer.ip(), prefix_len).ok()?.trunc(), port: has_port.then(|| peer.port()) })
    }
}

/// Addresses, or else a glob of a target's text or name.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum TargetPattern {
    /// Peers within a network, on one port or on any.
    Peers(Peers),
    /// Targets whose text, as reports show it, fits the glob.
    Text(Glob),
}

impl TryFrom<String> for TargetPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // A mistyped address must not pass for a name that then matches nothing.
        let is_numeric = text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || b"./:".contains(&byte));
        match text.parse() {
            Ok(peers) => Ok(Self::Peers(peers)),
            Err(error) if is_numeric => Err(error),
            Err(_) => Ok(Self::Text(text.into())),
        }
    }
}

impl TargetPattern {
    /// Whether it covers this target, in whichever scope.
    pub fn matches(&self, target: &Target) -> bool {
        match (self, &target.address) {
            (Self::Peers(peers), Address::Peer(peer)) => peers.contains(peer),
            (Self::Peers(_), _) => false,
            (Self::Text(_), address) => self.matches_text(&address.to_string()),
        }
    }

    /// A name matches with or without its `local:`.
    pub fn matches_text(&self, target: &str) -> bool {
        match self {
            Self::Peers(peers) => target.parse().is_ok_and(|peer| peers.contains(&peer)),
            Self::Text(glob) => {
                glob.matches(target) || target.strip_prefix("local:").is_some_and(|name| glob.matches(name))
            }
        }
    }
}

/// What it does not name, it matches.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// The services that it is for. None is all of them.
    pub service: Option<Glob>,
    /// The targets that it is for. None is all of them.
    pub target: Option<TargetPattern>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_addresses_or_text() {
        let matches = |pattern: &str, peer: &str| {
            let target = Target { address: Address::Peer(peer.parse().unwrap()), scope: None };
            TargetPattern::try_from(pattern.to_owned()).map(|pattern| pattern.matches(&target)).ok()
        };
        for pattern in ["10.0.3.7", "10.0.3.7:5432", "10.0.3.0/24", "10.0.3.0/24:5432", "*:5432"] {
            assert_eq!([matches(pattern, "10.0.3.7:5432"), matches(pattern, "10.0.4.7:80")], [Some(true), Some(false)]);
        }
        for pattern in ["fd00::1", "[fd00::1]:80", "[fd00::/64]:80", "fd00::/64"] {
            assert_eq!([matches(pattern, "[fd00::1]:80"), matches(pattern, "[::1]:80")], [Some(true), Some(false)]);
        }
        assert_eq!([matches("10.0.3.0/33", "10.0.3.7:1"), matches("10.0.3.7:70000", "10.0.3.7:1")], [None, None]);
    }
}
