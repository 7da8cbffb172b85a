//! The tables of `table.rs`, checked with a model checker over every order of writes, failures, stalls,
//! crashes, opens and promotions, within a few of each.
//!
//! A stall is a call that stays under way, and may land at any later time. Files are not modelled: a half
//! is a rank and a set of writes.

use stateright::{Checker, Model, Property};

use super::promote::first_rank;
use super::table::{Change, Order, Phase, Ruling, Side, raised, rule};
use crate::format::half::{Rank, Standing};

/// A bit for each write.
type Writes = u8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Disk {
    rank: Option<Rank>,
    writes: Writes,
    /// The calls that are under way.
    writing: Writes,
    storing: Option<Rank>,
    /// The operator has said that it is gone for good, though it may be back.
    is_given_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Process {
    phase: Phase,
    rank: Rank,
    /// The write that has started and not returned.
    write: Writes,
    /// Whether the half that is out of service still has the link under which it was in service.
    is_linked: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Budget {
    writes: u8,
    failures: u8,
    opens: u8,
    promotions: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct World {
    disks: [Disk; 2],
    process: Option<Process>,
    /// What has been acknowledged: in this history, and in any.
    owed: Writes,
    ever_owed: Writes,
    left: Budget,
    has_overwritten: bool,
    has_stored_twice: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Write,
    Land(Side),
    Acknowledge,
    /// A write fails, or its half is found to lag, or a look at it does.
    Lose(Side),
    /// Whether the rank reaches the disk, and whether the call succeeds.
    Store(Side, bool, bool),
    Tell(Change),
    Crash,
    /// Which halves can be read, and which of two that tie has bad files.
    Open([bool; 2], Option<Side>),
    /// Whether the other disk is replaced by an empty one.
    Promote(Side, bool),
}

struct Mirror {
    budget: Budget,
    lets_changes_return: fn(Phase) -> bool,
}

impl World {
    fn tell(&mut self, change: Change) -> Option<()> {
        let process = self.process.as_mut()?;
        let order;
        (process.phase, order) = process.phase.after(change)?;
        if let Phase::Parting(s) | Phase::Stopped(s) = process.phase {
            process.is_linked[1 - s] = false;
        }
        if let Some(Order::Raise(_, standing)) = order {
            process.rank = raised(process.rank, standing, 10 + u64::from(self.left.promotions));
        }
        if let Some(Order::Raise(side, _) | Order::Repeat(side)) = order {
            self.has_stored_twice |= self.disks[side].storing.replace(process.rank).is_some();
        }
        Some(())
    }

    fn ruling(&self, is_seen: [bool; 2]) -> Ruling {
        rule([0, 1].map(|side| self.disks[side].rank.filter(|_| is_seen[side])))
    }

    fn open(&mut self, is_seen: [bool; 2], broken: Option<Side>) -> Option<()> {
        let survivor = match (self.ruling(is_seen), broken) {
            (Ruling::Tie, None) => None,
            (Ruling::Tie, Some(broken)) => Some(1 - broken),
            (Ruling::Leads(side), None) => Some(side),
            _ => return None,
        };
        let disk = Some(&mut self.disks[survivor.unwrap_or(0)]).filter(|disk| !disk.is_given_up)?;
        let (mut rank, mut phase) = (disk.rank?, survivor.map_or(Phase::Paired, Phase::Alone));
        match survivor {
            Some(side) if rank.standing == Standing::Paired => {
                rank = raised(rank, Standing::Alone, 0);
                (disk.storing, phase) = (Some(rank), Phase::Parting(side));
            }
            Some(_) => {}
            None => {
                let all = self.disks[0].writes | self.disks[1].writes;
                self.disks.iter_mut().for_each(|disk| disk.writes = all);
            }
        }
        let is_linked = [0, 1].map(|side| phase.serves(side));
        self.process = Some(Process { phase, rank, write: 0, is_linked });
        Some(())
    }

    /// The half's calls have all returned, and it is this mirror's to overwrite.
    fn may_catch_up(&mut self, side: Side, rank: Rank) -> Option<()> {
        let disk = &mut self.disks[side];
        (disk.writing == 0 && disk.storing.is_none()).then_some(())?;
        if disk.rank.is_none() && rank.standing == Standing::Seeking {
            disk.rank = Some(Rank { generation: 0, standing: Standing::Paired, ..rank });
        }
        (rule([Some(rank), Some(disk.rank?)]) == Ruling::Leads(0)).then_some(())
    }

    fn is_whole(&self, side: Side) -> bool {
        self.owed & !self.disks[side].writes == 0
    }
}

fn spend(left: &mut u8) -> Option<()> {
    left.checked_sub(1).map(|rest| *left = rest)
}

impl Model for Mirror {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let disks = [Disk { rank: Some(first_rank(1)), ..Disk::default() }, Disk::default()];
        let (has_overwritten, has_stored_twice, left) = (false, false, self.budget);
        vec![World {
            disks,
            process: None,
            owed: 0,
            ever_owed: 0,
            left,
            has_overwritten,
            has_stored_twice,
        }]
    }

    fn actions(&self, _: &World, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend([Write, Acknowledge, Crash, Open([true; 2], None)]);
        actions.extend([Change::Promoted, Change::Near, Change::Level].map(Tell));
        for side in 0..2 {
            actions.extend([Land(side), Lose(side), Promote(side, false), Promote(side, true)]);
            actions.extend([
                Store(side, true, true),
                Store(side, true, false),
                Store(side, false, false),
            ]);
            actions.extend([Open([side == 0, side == 1], None), Open([true; 2], Some(side))]);
        }
    }

    fn next_state(&self, before: &World, action: Action) -> Option<World> {
        let mut world = *before;
        let World { disks, left, .. } = &mut world;
        match (action, before.process) {
            (Action::Write, Some(process @ Process { phase, write: 0, .. }))
                if phase.lets_changes_start() =>
            {
                spend(&mut left.writes)?;
                let write = 1 << left.writes;
                (0..2)
                    .filter(|&side| phase.serves(side))
                    .for_each(|side| disks[side].writing |= write);
                world.process = Some(Process { write, ..process });
            }
            (Action::Land(side), _) => {
                disks[side].writes |= std::mem::take(&mut disks[side].writing)
            }
            (Action::Acknowledge, Some(process @ Process { phase, write, .. })) => {
                let has_it = |side: Side| !phase.serves(side) || disks[side].writes & write != 0;
                ((self.lets_changes_return)(phase) && has_it(0) && has_it(1)).then_some(())?;
                (world.owed, world.ever_owed) = (world.owed | write, world.ever_owed | write);
                world.process = Some(Process { write: 0, ..process });
            }
            (Action::Lose(side), Some(_)) => {
                spend(&mut left.failures)?;
                world.tell(Change::Lost(side))?;
            }
            (Action::Store(side, lands, succeeds), Some(process)) => {
                let rank = disks[side].storing.take()?;
                disks[side].rank = if lands { Some(rank) } else { disks[side].rank };
                if !succeeds {
                    spend(&mut left.failures)?;
                }
                if process.is_linked[side] {
                    world.tell(if succeeds {
                        Change::Stored(side)
                    } else {
                        Change::NotStored(side)
                    });
                }
            }
            (Action::Tell(Change::Promoted), Some(Process { phase, .. })) => {
                spend(&mut left.promotions)?;
                disks[1 - phase.survivor()?].is_given_up = true;
                world.tell(Change::Promoted)?;
            }
            (Action::Tell(Change::Near), Some(Process { phase, rank, .. })) => {
                let s = phase.survivor()?;
                world.tell(Change::Near)?;
                world.may_catch_up(1 - s, rank)?;
                world.has_overwritten |=
                    world.ever_owed & world.disks[1 - s].writes & !world.disks[s].writes != 0;
            }
            (
                Action::Tell(Change::Level),
                Some(process @ Process { phase: Phase::Joining(s), write: 0, .. }),
            ) => {
                (disks[1 - s].writes, disks[1 - s].is_given_up) = (disks[s].writes, false);
                world.process = Some(Process { is_linked: [true; 2], ..process });
                world.tell(Change::Level)?;
            }
            (Action::Crash, Some(_)) => {
                disks.iter_mut().for_each(|disk| (disk.writing, disk.storing) = (0, None));
                world.process = None;
            }
            (Action::Open(is_seen, broken), None) => {
                spend(&mut left.opens)?;
                world.open(is_seen, broken)?;
            }
            (Action::Promote(side, is_replaced), None) if !disks[side].is_given_up => {
                spend(&mut left.promotions)?;
                let rank = disks[side].rank.filter(|rank| rank.generation > 0)?;
                disks[side].rank =
                    Some(raised(rank, Standing::Seeking, 10 + u64::from(left.promotions)));
                disks[1 - side] = if is_replaced {
                    Disk::default()
                } else {
                    Disk { is_given_up: true, ..disks[1 - side] }
                };
                // A new history.
                if rank.standing == Standing::Paired {
                    world.owed &= disks[side].writes;
                }
            }
            _ => return None,
        }
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        fn phase(world: &World) -> Option<Phase> {
            world.process.map(|process| process.phase)
        }
        vec![
            Property::always(
                "a half in service has all that was acknowledged",
                |_, world: &World| {
                    (0..2).all(|side| {
                        !phase(world).is_some_and(|it| it.serves(side)) || world.is_whole(side)
                    })
                },
            ),
            Property::always("no open would go on with a stale half", |_, world: &World| {
                let is_safe = |is_seen| match world.ruling(is_seen) {
                    Ruling::Tie => world.is_whole(0) && world.is_whole(1),
                    Ruling::Leads(side) => {
                        world.is_whole(side)
                            || world.disks[side].is_given_up && is_seen != [true; 2]
                    }
                    Ruling::Missing(_) | Ruling::Split => true,
                };
                [[true, true], [true, false], [false, true]].into_iter().all(is_safe)
            }),
            Property::always(
                "only a promotion splits the halves",
                |model: &Mirror, world: &World| {
                    world.ruling([true; 2]) != Ruling::Split
                        || world.left.promotions < model.budget.promotions
                },
            ),
            Property::always("no acknowledged write is overwritten", |_, world: &World| {
                !world.has_overwritten
            }),
            Property::always("a half stores one rank at a time", |_, world: &World| {
                !world.has_stored_twice
            }),
            Property::sometimes("a half comes back", |_, world: &World| {
                world.process.is_some_and(|it| it.phase == Phase::Paired && it.rank.generation > 3)
            }),
            Property::sometimes("the log stops", |_, world: &World| {
                matches!(phase(world), Some(Phase::Stopped(_)))
            }),
            Property::sometimes("the halves split", |_, world: &World| {
                world.ruling([true; 2]) == Ruling::Split
            }),
        ]
    }
}

const BUDGET: Budget = Budget { writes: 3, failures: 3, opens: 3, promotions: 2 };

#[test]
fn the_tables_lose_nothing_and_never_prefer_a_stale_half() {
    let model = Mirror { budget: BUDGET, lets_changes_return: Phase::lets_changes_return };
    let checker = model.checker().spawn_bfs().join();
    println!("{} states", checker.unique_state_count());
    if let Some((broken, _)) = checker.discoveries().iter().find(|(name, _)| name.starts_with("no"))
    {
        println!("promise 11 broken: {broken}");
    }
    checker.assert_properties();
}

#[test]
fn the_model_finds_what_is_lost_by_acknowledging_before_the_rank_is_stored() {
    let model =
        Mirror { budget: Budget { promotions: 0, ..BUDGET }, lets_changes_return: |_| true };
    let checker = model.checker().spawn_bfs().join();
    checker.assert_any_discovery("no open would go on with a stale half");
}

#[test]
fn the_manual_has_the_table_that_the_code_runs() {
    use {Change::*, Phase::*};
    let words = |text: String| text.replace("(0", "(S").replace("(1", "(O");
    let mut rows = Vec::new();
    for phase in [Paired, Parting(0), Alone(0), Joining(0), Clearing(0), Confirming(0), Stopped(0)]
    {
        let of_a_half =
            [Lost, Stored, NotStored].into_iter().flat_map(|change| [change(0), change(1)]);
        for change in
            of_a_half.chain([Promoted, Near, Level]).filter(|&it| (phase, it) != (Paired, Lost(0)))
        {
            if let Some((next, order)) = phase.after(change) {
                let order = order.map_or(String::new(), |order| format!("`{order:?}` "));
                rows.push(words(format!("| `{phase:?}` | `{change:?}` | `{next:?}` | {order}|")));
            }
        }
    }
    let manual = include_str!("../../docs/mirror.md").lines();
    let is_row = |line: &&str| line.starts_with("| `") && line.matches("` | `").count() >= 2;
    assert_eq!(Vec::from_iter(manual.filter(is_row)), rows);
}
