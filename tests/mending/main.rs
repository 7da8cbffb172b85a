//! Mending a log from other copies, rebuilding its control file, joining copies and reading past damage.

mod control;
mod crashes;
mod joining;
mod random;
mod rig;
mod salvage;
mod sources;
mod stale;
