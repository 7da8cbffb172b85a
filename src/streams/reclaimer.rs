//! The task that gives space back: it copies stragglers forward, saves the index and checkpoints.
//!
//! It works in *spells* of one or more rounds. A spell never touches what was appended since it began,
//! so it ends. Between spells it has a timer only if something has been dropped.

use std::sync::Arc;
use std::time::Duration;

use super::copy::copy_below;
use super::gate::State;
use super::plan::{Need, segments_to_clear};
use super::replay::{hint_in, note_for};
use super::reserve::Claim;
use super::save::save;
use super::summons::{Answer, Plea};
use super::survey::{Survey, Surveyor};
use crate::engine::Parts;
use crate::error::{ErrorKind, Result};
use crate::lsn::Lsn;
use crate::progress::Fate;
use crate::runtime::{Event, Moment, Next, Task, event};

/// A calm spell leaves so many of the newest segments alone, since trims may yet empty them.
const YOUNG_SEGMENTS: u64 = 2;
/// The index is saved once the log since the last save is so many segments, and so many times the most
/// that a save takes. That bounds what an open reads. Small records take longer to replay.
const TAIL_SEGMENTS: u64 = 4;
const TAIL_SAVES_OF_SMALL_RECORDS: u64 = 2;
const TAIL_SAVES: u64 = 8;
const SMALL_RECORD: u64 = 512;

/// Trims alone start a spell only so long after the last, and so many times as long as its survey took.
const LEAST_REST: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 50;
/// The most bytes in one batch of copies or of a save, which commits behind it have to wait for.
const LARGEST_PIECE: u64 = 64 << 10;

pub struct Reclaimer {
    log: Surveyor,
    /// The start of the last whole save.
    last_save: Lsn,
    spell: Option<Spell>,
    rests_until: Moment,
    /// The last spell for a plea that gained nothing: its need, and the head and what was held after it.
    futile: Option<((Need, Lsn, Lsn), Answer)>,
}

struct Spell {
    began_at: Lsn,
    plea: Option<Plea>,
    freed: u64,
    written: u64,
}

impl Reclaimer {
    /// Unless `last_save` gives the index as it is, this first saves it.
    pub fn new(log: Surveyor, last_save: Option<Lsn>, incomplete: &[u64]) -> Result<Reclaimer> {
        let start = last_save.unwrap_or_default();
        let mut this = Reclaimer {
            log,
            last_save: start,
            spell: None,
            rests_until: Moment::ZERO,
            futile: None,
        };
        if last_save.is_none() || !incomplete.is_empty() {
            this.save(Claim::LastSave, incomplete)?;
            this.checkpoint(Lsn::ZERO)?;
        }
        Ok(this)
    }

    fn piece(&self) -> u64 {
        LARGEST_PIECE.min(self.log.segment / 8).min(self.log.wal.parts.progress.ring.quarter() / 2)
    }

    fn save(&mut self, claim: Claim, incomplete: &[u64]) -> Result<u64> {
        let (start, written) =
            save((&self.log.wal, &self.log.state), (claim, self.piece()), incomplete)?;
        self.last_save = start;
        Ok(written)
    }

    /// Moves the checkpoint to `floor`, if that frees a segment, and its note to the last save. Gives
    /// how many bytes that frees.
    fn checkpoint(&self, floor: Lsn) -> Result<u64> {
        let Surveyor { wal, segment, .. } = &self.log;
        let old = wal.last_checkpoint();
        let floor = floor.min(self.last_save).max(old.lsn);
        let freed = floor.align_down(*segment).since(old.lsn.align_down(*segment));
        if freed > 0 || hint_in(&old.note) != Some(self.last_save) {
            // After the floor was found: a trim, a copy or a save that is not durable frees nothing.
            let Parts { flusher, progress, .. } = &wal.parts;
            flusher.flush_now(progress.head())?;
            wal.checkpoint_with(floor, &note_for(self.last_save))?;
        }
        Ok(freed)
    }

    /// Where the index is next due to be saved.
    fn next_save(&self) -> Lsn {
        let Surveyor { wal, state, segment, .. } = &self.log;
        let (appended, records) =
            (wal.end_lsn().since(wal.recovery().end), wal.parts.progress.ring.records());
        let saves = if appended < records * SMALL_RECORD {
            TAIL_SAVES_OF_SMALL_RECORDS
        } else {
            TAIL_SAVES
        };
        self.last_save.plus((TAIL_SEGMENTS * segment).max(saves * state.reserve.save_size()))
    }

    fn need(&self, plea: Option<Plea>) -> Need {
        match plea {
            Some(Plea { claim: Claim::Growth, .. }) => Need::Refused,
            Some(_) => Need::Stuck,
            None if self.log.is_tight() => Need::Tight,
            None => Need::Calm,
        }
    }

    /// Clearing segments from here on would free none.
    fn lowest_held(&self) -> Lsn {
        self.log.wal.parts.retention.lowest_held().unwrap_or(Lsn::LIMIT)
    }

    /// Tells whether another round may get further.
    fn round(&mut self, spell: &mut Spell) -> Result<bool> {
        let Surveyor { wal, state, segment, .. } = self.log.clone();
        let (clock, need) = (&wal.parts.progress.host.scheduler, self.need(spell.plea));
        let began = clock.now();
        let Survey { start, head, costs: plain, floors } = self.log.survey();
        self.rests_until = began + LEAST_REST.max((clock.now() - began) * REST_FACTOR);

        // The last save holds its segment as an entry does, and a new one is its copy.
        let place_of = |lsn: Lsn| (lsn.since(start) / segment) as usize;
        let young = if need == Need::Calm { YOUNG_SEGMENTS * segment } else { 0 };
        let mut count = place_of(spell.began_at.minus(young).min(self.lowest_held()));
        let (save_size, mut costs) = (state.reserve.save_size(), plain[..count].to_vec());
        // The second time it goes by a sample of just those entries that it would copy.
        for _ in 0..2 {
            let end = start.plus(count as u64 * segment);
            let compress = self.log.compressor(end, plain[..count].iter().sum());
            for place in 0..count {
                costs[place] = compress(plain[place])
                    + save_size * u64::from(place == place_of(self.last_save));
            }
            count = count.min(segments_to_clear(&costs, segment, need));
        }

        // Half of a segment's copies would only use the reserve up.
        let claim = if need == Need::Calm { Claim::Growth } else { Claim::Reclaiming };
        let room = wal
            .parts
            .gauge
            .room()
            .unwrap_or(u64::MAX)
            .saturating_sub(state.reserve.keep_free(claim, 0));
        if costs[..count].iter().sum::<u64>() > room {
            count = plain[..count].iter().take_while(|&&cost| cost == 0).count();
        }
        let end = start.plus(count as u64 * segment);
        let floor = floors[count..].iter().copied().fold(head, Lsn::min);
        if floors[..count].iter().any(|&floor| floor < end) {
            copy_below((&wal, &state), end, (claim, self.piece()), &mut spell.written)?;
        }

        let pays = floor.align_down(segment).since(start) >= save_size;
        let is_tail_long = head >= self.next_save();
        let saved = match self.last_save < end {
            true => {
                self.save(if pays && need != Need::Calm { Claim::LastSave } else { claim }, &[])
            }
            false if is_tail_long && spell.plea.is_none() => self.save(Claim::Growth, &[]),
            false => Ok(0),
        };
        let freed = self.checkpoint(floor)?;
        spell.freed += freed;
        spell.written += saved?;
        Ok(freed > 0 && spell.written > 0)
    }

    fn begin_spell(&mut self, now: Moment) -> Option<Spell> {
        let (State { summons, reserve, .. }, head) = (&*self.log.state, self.log.wal.end_lsn());
        let plea = summons.take_plea();
        if let (Some(plea), Some((state, answer))) = (plea, &self.futile)
            && *state == (self.need(Some(plea)), head, self.lowest_held())
        {
            summons.answer(plea, answer.clone());
            return self.spell.take();
        }
        if plea.is_none() && self.spell.is_some() {
            return self.spell.take();
        }
        if plea.is_none()
            && !summons.is_passed_by(head)
            && !(summons.has_shrunk() && now >= self.rests_until)
        {
            return None;
        }
        // A survey goes through the whole index, so a large one is surveyed less often.
        let stride = reserve.save_size().min(self.log.capacity() / 16).max(self.log.segment / 2);
        let next_save = Some(self.next_save()).filter(|&next| next > head);
        summons.begin_look(next_save.into_iter().fold(head.plus(stride), Lsn::min));
        reserve.publish();
        Some(Spell { began_at: head, plea, freed: 0, written: 0 })
    }

    fn work(&mut self, mut spell: Spell) {
        let outcome = self.round(&mut spell);
        let (goes_on, failure) = (matches!(outcome, Ok(true)), outcome.err());
        let failure = failure.filter(|error| {
            !matches!(error.kind(), ErrorKind::Full | ErrorKind::Closed | ErrorKind::Poisoned)
        });
        if let Some(error) = &failure {
            let event = event!(WARN, error = error.to_string(); "space cannot be reclaimed");
            self.log.wal.parts.progress.host.notifier.report(event);
        }
        // With no change meanwhile, all that was added is the spell's own: padding and time stamps too.
        let State { summons, reserve, .. } = &*self.log.state;
        let added = self.log.wal.end_lsn().since(spell.began_at) + reserve.small_change();
        let has_gained = spell.freed > if summons.has_changed() { spell.written } else { added };
        if let Some(plea) = spell.plea.take_if(|_| has_gained || !goes_on) {
            let answer = if has_gained { Answer::Gained } else { Answer::Futile(failure.clone()) };
            let state = (self.need(Some(plea)), self.log.wal.end_lsn(), self.lowest_held());
            // A caller may have trimmed meanwhile, and a failure may pass.
            let is_final = !has_gained && failure.is_none() && !summons.has_shrunk();
            self.futile = is_final.then(|| (state, answer.clone()));
            summons.answer(plea, answer);
        }
        self.spell = goes_on.then_some(spell);
    }

    fn is_stopped(&self) -> bool {
        let progress = &self.log.wal.parts.progress;
        progress.is(Fate::Closing) || progress.is(Fate::Failed)
    }
}

impl Task for Reclaimer {
    fn step(&mut self, now: Moment) -> Next {
        if self.is_stopped() {
            return Next::Done;
        }
        match self.spell.take_if(|spell| spell.plea.is_some()).or_else(|| self.begin_spell(now)) {
            Some(spell) => self.work(spell),
            None if self.log.state.summons.has_shrunk() => return Next::BellOr(self.rests_until),
            None => return Next::Bell,
        }
        Next::Again
    }

    fn bell(&self) -> Arc<Event> {
        self.log.state.summons.bell.clone()
    }

    fn would_wait(&self) -> bool {
        let Parts { progress, appender, flusher, retention, .. } = &self.log.wal.parts;
        !self.is_stopped()
            && (flusher.is_busy()
                || retention.is_updating()
                || appender.has_line()
                || progress.is_filling())
    }

    fn needs_others(&self) -> bool {
        !self.is_stopped()
    }
}
