//! For engines on the log: writers with keys of their own, whose batches follow from a seed.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;

pub const WRITERS: u8 = 4;

/// One writer's batches. Its keys are `[id]`, and `[id, 0]` to `[id, last_key]`.
#[derive(Clone, Copy)]
pub struct Batches {
    pub seed: u64,
    pub id: u8,
    pub last_key: u8,
}

impl Batches {
    /// The steps of the batch with this number, which counts from 1. The last sets `[id]` to that number.
    pub fn steps(self, number: u64) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let mut rng = Rng::with_seed(self.seed ^ number << 8 ^ u64::from(self.id));
        let step = |_| {
            let value = rng.bool().then(|| vec![rng.u8(..); rng.usize(..600)]);
            (vec![self.id, rng.u8(..=self.last_key)], value)
        };
        let mut steps = Vec::from_iter((0..number % 7).map(step));
        steps.push((vec![self.id], Some(number.to_le_bytes().into())));
        steps
    }

    /// Checks that `found` is exactly what the first so many batches leave, and gives how many.
    pub fn check(self, found: &BTreeMap<Vec<u8>, Vec<u8>>) -> u64 {
        let count = found
            .get(&[self.id][..])
            .map_or(0, |it| u64::from_le_bytes(it[..].try_into().unwrap()));
        // From the end, until each key has been met.
        let mut last_steps = BTreeMap::new();
        for (key, value) in
            (1..=count).rev().flat_map(|number| self.steps(number).into_iter().rev())
        {
            last_steps.entry(key).or_insert(value);
            if last_steps.len() == usize::from(self.last_key) + 2 {
                break;
            }
        }
        let expected = last_steps.into_iter().filter_map(|(key, value)| Some((key, value?)));
        assert!(
            *found == expected.collect(),
            "writer {} differs from its {count} batches",
            self.id
        );
        count
    }
}

/// For the child of [`kill_writers`]. It fails once the parent is gone, which ends the child.
pub fn acknowledge(id: u8, number: u64) {
    println!("\nwrote {id} {number}");
}

/// Runs `test` in a child, with `dir` as `CHILD_DIR`, and kills that `pause` after `wanted` acknowledgements.
/// `owed` gets each writer's last.
pub fn kill_writers(
    (test, dir, seed): (&str, &Path, u64),
    wanted: usize,
    pause: Duration,
    owed: &mut [u64],
) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).stdout(Stdio::piped());
    command.env("CHILD_DIR", dir).env("PAGEWAL_SEED", seed.to_string());
    let mut child = command.spawn().unwrap();
    let mut written = BufReader::new(child.stdout.take().unwrap()).lines().filter_map(|line| {
        let line = line.unwrap();
        let (id, number) = line.strip_prefix("wrote ")?.split_once(' ')?;
        Some((id.parse::<usize>().ok()?, number.parse::<u64>().ok()?))
    });
    let heard = written.by_ref().take(wanted).map(|(id, number)| owed[id] = number).count();
    assert_eq!(heard, wanted, "the writer has stopped");
    thread::sleep(pause);
    child.kill().unwrap();
    child.wait().unwrap();
    written.for_each(|(id, number)| owed[id] = number.max(owed[id]));
}
