//! The ways in which write-ahead logs are known to fail, each with its right outcome, and the
//! format's bytes. It runs on the simulated disk wherever real files would add nothing.

mod bit_flips;
mod control_file;
mod copies;
mod crash_points;
mod damage;
mod direct_io;
mod failed_io;
mod forged;
mod golden;
mod histories;
mod inspection;
mod limits;
mod locking;
mod overlaps;
mod pinned_bytes;
mod plain;
mod readers;
mod rig;
mod spec;
mod supply;
mod torn_tails;

use testkit::support;
