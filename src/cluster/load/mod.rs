//! Reads the files that a project names, and asks the Factory.

pub mod images;
pub mod patches;
pub mod secrets_file;
