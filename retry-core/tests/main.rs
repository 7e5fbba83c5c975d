//! The engine's tests, as one program. `model` says what they hold it to.

mod conformance;
mod faults;
mod histories;
mod hostile;
mod load;
mod metastability;
mod model;
mod protocols;
mod scene;
mod simulator;
mod stitching;
