//! The log's figures, as the `metrics` crate takes them. `docs/operations.md` lists them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use metrics::{Label, Unit, counter, gauge, histogram};
use parking_lot::Mutex;

use super::health::Health;
use super::usage::Gauge;
use crate::mirror::{Half, HalfState, Mirror};
use crate::progress::Progress;
use crate::retention::Retention;
use crate::runtime::report_here;
use crate::stats::Stats;

const STATES: [&str; 5] = ["healthy", "stalled", "degraded", "failed", "closed"];

type Count = (&'static str, Unit, &'static str, fn(&Stats) -> u64);

#[rustfmt::skip]
const COUNTS: [Count; 9] = [
    ("pagewal_records_total", Unit::Count, "Records appended", |it| it.records),
    ("pagewal_appended_bytes_total", Unit::Bytes, "Appended, with headers and padding", |it| it.bytes_appended),
    ("pagewal_written_bytes_total", Unit::Bytes, "Handed to the operating system", |it| it.bytes_written),
    ("pagewal_writes_total", Unit::Count, "Writes of records", |it| it.writes),
    ("pagewal_syncs_total", Unit::Count, "Syncs of records", |it| it.syncs),
    ("pagewal_commits_total", Unit::Count, "Commits and flushes that needed a sync", |it| it.commits),
    ("pagewal_ring_full_waits_total", Unit::Count, "Appends that found the ring full", |it| it.ring_full_waits),
    ("pagewal_segments_created_total", Unit::Count, "Segment files created", |it| it.segments_created),
    ("pagewal_segments_recycled_total", Unit::Count, "Segment files reused", |it| it.segments_recycled),
];

pub struct Dashboard {
    progress: Arc<Progress>,
    retention: Arc<Retention>,
    gauge: Arc<Gauge>,
    mirror: Option<Arc<Mirror>>,
    log: Label,
    /// What was last published. Counters go by differences, so that they go on rising after a reopening.
    last: Mutex<(Stats, BTreeSet<String>)>,
}

impl Dashboard {
    pub fn new(
        progress: &Arc<Progress>,
        retention: &Arc<Retention>,
        (gauge, mirror): (&Arc<Gauge>, Option<Arc<Mirror>>),
        dir: &Path,
    ) -> Dashboard {
        let (progress, retention, gauge) = (progress.clone(), retention.clone(), gauge.clone());
        let log = Label::new("log", dir.to_string_lossy().into_owned());
        Dashboard { progress, retention, gauge, mirror, log, last: Mutex::default() }
    }

    /// One thread at a time calls this. A recorder that panics harms nothing.
    pub fn publish(&self, health: &Health) {
        let (stats, slots) =
            (self.progress.stats(), self.retention.control().slots.keys().cloned().collect());
        let (before, old_slots) = std::mem::replace(&mut *self.last.lock(), (stats.clone(), slots));
        report_here(|| {
            self.publish_counts(&before, &stats);
            self.publish_sizes(old_slots);
            self.mirror
                .iter()
                .flat_map(|mirror| mirror.halves())
                .for_each(|it| self.publish_half(&it));
            for state in STATES {
                let about = "1 for the state that the log is in";
                self.set(
                    ("pagewal_health", Unit::Count, about),
                    &[("state", state)],
                    u8::from(state == health.name()).into(),
                );
            }
            let age =
                if let Health::Stalled { age, .. } = health { age.as_secs_f64() } else { 0.0 };
            self.set(
                ("pagewal_stall_seconds", Unit::Seconds, "How long a stalled call has taken"),
                &[],
                age,
            );
        });
    }

    fn publish_counts(&self, before: &Stats, stats: &Stats) {
        for (name, unit, about, count) in COUNTS {
            metrics::describe_counter!(name, unit, about);
            counter!(name, vec![self.log.clone()])
                .increment(count(stats).saturating_sub(count(before)));
        }
        let name = "pagewal_flush_duration_seconds";
        metrics::describe_histogram!(name, Unit::Seconds, "How long a flush wrote and synced");
        let flushes = histogram!(name, vec![self.log.clone()]);
        for ((time, count), (_, old)) in
            stats.sync_latency_buckets().zip(before.sync_latency_buckets())
        {
            if count > old {
                flushes.record_many(time, (count - old) as usize);
            }
        }
    }

    fn publish_sizes(&self, mut old_slots: BTreeSet<String>) {
        let (usage, control) = (self.gauge.usage(), self.retention.control());
        let sizes = [
            ("pagewal_disk_bytes", "The size of the log's files", Some(usage.disk_bytes)),
            (
                "pagewal_to_replay_bytes",
                "What lies past the checkpoint",
                Some(usage.to_replay_bytes),
            ),
            ("pagewal_spare_bytes", "Files that hold no record", Some(usage.spare_bytes)),
            ("pagewal_free_bytes", "What more fits under max_size", usage.free_bytes),
        ];
        for (name, about, bytes) in sizes {
            bytes.inspect(|&bytes| self.set((name, Unit::Bytes, about), &[], bytes as f64));
        }
        // A recorder forgets nothing, so a slot that is gone must not go on lagging there.
        old_slots.extend(control.slots.keys().cloned());
        for name in &old_slots {
            let (label, slot) = (&[("slot", name.as_str())], control.slots.get(name));
            let lag =
                slot.and_then(|slot| slot.held()).map_or(0, |lsn| self.progress.head().since(lsn));
            let held = usage.held_bytes.get(name).copied().unwrap_or(0);
            let is_lost = slot.is_some_and(|slot| slot.is_lost);
            self.set(
                ("pagewal_slot_behind_bytes", Unit::Bytes, "How far a slot is behind the end"),
                label,
                lag as f64,
            );
            self.set(
                ("pagewal_slot_held_bytes", Unit::Bytes, "How far a slot is behind the checkpoint"),
                label,
                held as f64,
            );
            self.set(
                ("pagewal_slot_lost", Unit::Count, "1 for a slot that has passed its limit"),
                label,
                u8::from(is_lost).into(),
            );
        }
    }

    fn publish_half(&self, half: &Half) {
        let dir = half.dir.to_string_lossy();
        for state in [HalfState::InService, HalfState::CatchingUp, HalfState::OutOfService] {
            self.set(
                ("pagewal_half_state", Unit::Count, "1 for the state that a half is in"),
                &[("half", &dir), ("state", state.name())],
                u8::from(state == half.state).into(),
            );
        }
        self.set(
            ("pagewal_half_mended_bytes", Unit::Bytes, "Taken from the other half since the open"),
            &[("half", &dir)],
            half.mended_bytes as f64,
        );
    }

    fn set(
        &self,
        (name, unit, about): (&'static str, Unit, &'static str),
        labels: &[(&'static str, &str)],
        value: f64,
    ) {
        let labels = labels.iter().map(|&(key, value)| Label::new(key, value.to_owned()));
        metrics::describe_gauge!(name, unit, about);
        gauge!(name, Vec::from_iter([self.log.clone()].into_iter().chain(labels))).set(value);
    }
}
