//! Decides where a shard is, from what its moves have left in the databases.

use tao_model::{Position, Shard};

use super::notes::Note;
use tao_store::sql::log::Positions;

/// What the databases record about shards. Each vector is indexed by database.
pub struct Traces {
    pub held: Vec<Positions>,
    pub departures: Vec<Positions>,
    pub arrivals: Vec<Positions>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Held(usize),
    /// No database holds the shard, and database `index` has the newest complete copy.
    Noted {
        index: usize,
        note: Note,
        position: Position,
        has_lost_writes: bool,
    },
    /// This database also holds the shard, with writes. An operator must choose the copy to drop.
    Twice(usize),
    Missing,
}

fn of(shard: Shard, databases: &[Positions]) -> impl Iterator<Item = (Position, usize)> {
    databases
        .iter()
        .enumerate()
        .filter_map(move |(index, found)| Some((*found.get(&shard)?, index)))
}

impl Traces {
    /// `named` is the shard's database in the current layout. Leaders write it nowhere else.
    pub fn verdict(&self, shard: Shard, named: usize) -> Verdict {
        let other = of(shard, &self.held).filter(|(_, index)| *index != named).max();
        match (self.held[named].contains_key(&shard), other) {
            (true, Some((Position(1..), other))) => return Verdict::Twice(other),
            (true, _) => return Verdict::Held(named),
            (false, Some((_, other))) => return Verdict::Held(other),
            (false, None) => {}
        }
        let departures =
            of(shard, &self.departures).map(|(at, index)| (at, Note::Departure, index));
        let arrivals = of(shard, &self.arrivals).map(|(at, index)| (at, Note::Arrival, index));
        let Some((position, note, index)) = departures.chain(arrivals).max() else {
            return Verdict::Missing;
        };
        // If `named` has no departure note at this position, it lost the shard in a fork.
        let has_lost_writes = self.departures[named].get(&shard) != Some(&position);
        Verdict::Noted { index, note, position, has_lost_writes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each list has a position for every database, or 0 for no row.
    fn verdict(named: usize, lists: [[u64; 3]; 3]) -> Verdict {
        let rows = |at| Positions::from_iter((at > 0).then_some((Shard(0), Position(at))));
        let [held, departures, arrivals] = lists.map(|list| list.map(rows).into());
        Traces { held, departures, arrivals }.verdict(Shard(0), named)
    }

    fn noted(index: usize, note: Note, at: u64, has_lost_writes: bool) -> Verdict {
        Verdict::Noted { index, note, position: Position(at), has_lost_writes }
    }

    #[test]
    fn p1_the_note_of_an_earlier_move_revives_nothing() {
        assert_eq!(verdict(1, [[0; 3], [5, 9, 0], [0, 0, 9]]), noted(2, Note::Arrival, 9, false));
        assert_eq!(verdict(1, [[0; 3], [5, 9, 0], [0, 0, 7]]), noted(1, Note::Departure, 9, false));
        assert_eq!(verdict(1, [[0, 9, 0], [5, 0, 0], [0; 3]]), Verdict::Held(1));
    }

    #[test]
    fn p4_a_shard_that_a_fork_took_comes_back_in_a_new_epoch() {
        assert_eq!(verdict(1, [[0; 3], [5, 0, 0], [0, 5, 0]]), noted(1, Note::Arrival, 5, true));
        assert_eq!(verdict(1, [[0; 3], [5, 0, 0], [0; 3]]), noted(0, Note::Departure, 5, true));
    }

    #[test]
    fn of_two_written_copies_neither_is_chosen() {
        assert_eq!(verdict(1, [[1 << 50, 9, 0], [0; 3], [0; 3]]), Verdict::Twice(0));
        assert_eq!(verdict(1, [[0; 3]; 3]), Verdict::Missing);
    }
}
