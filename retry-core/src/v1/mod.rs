//! The first release's API. Its structs have only public fields and its enums can be matched in full, so they cannot grow
//! without breaking their users. Each is kept here as it was, and converted to and from today's.

pub mod board;
mod engine;
pub mod findings;
pub mod overview;
pub mod report;
mod sequencer;
mod settings;

pub use self::engine::Engine;
pub use self::sequencer::Sequencer;
pub use self::settings::Settings;
