//! The engine's tests, as one program. `model` says what they hold it to.

mod arbitrary;
mod blame;
mod boundaries;
mod bounds;
mod calls;
mod conformance;
mod crowds;
mod doubts;
mod examples;
mod faults;
mod histories;
mod incidents;
mod injection;
mod load;
mod messages;
mod metastability;
mod model;
mod origins;
mod protocols;
mod resends;
mod scene;
mod settings;
mod simulator;
mod stitching;
mod unread;
mod views;
