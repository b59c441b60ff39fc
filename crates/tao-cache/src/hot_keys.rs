//! Finds a stripe's most read items from samples, by the Space-Saving algorithm (Metwally et al.,
//! ICDT 2005). Most reads cost it one subtraction.

use tao_model::Item;

use crate::Now;

const COUNTERS: usize = 32;
const WINDOW_S: u32 = 5;
/// A window counts this many reads one by one, so that a quiet server has hot keys too.
const EXACT_READS: u32 = 256;
/// Later reads are sampled at this stride. It is prime so as not to align with callers' loops.
const STRIDE: u32 = 127;

#[derive(Clone, Copy)]
struct Counter {
    item: Item,
    reads: u32,
    /// The part of `reads` that was inherited from the item that this counter replaced.
    inherited: u32,
}

#[derive(Default)]
pub struct HotKeys {
    reads_to_skip: u32,
    window: u32,
    samples: u32,
    current: Vec<Counter>,
    last: Vec<Counter>,
}

impl HotKeys {
    #[inline]
    pub fn count_read(&mut self, item: Item, now: Now) {
        match self.reads_to_skip.checked_sub(1) {
            Some(fewer) => self.reads_to_skip = fewer,
            None => self.sample(item, now),
        }
    }

    #[cold]
    fn sample(&mut self, item: Item, now: Now) {
        self.rotate_window(now);
        self.samples += 1;
        let weight = if self.samples <= EXACT_READS { 1 } else { STRIDE };
        self.reads_to_skip = weight - 1;
        if let Some(counter) = self.current.iter_mut().find(|counter| counter.item == item) {
            counter.reads = counter.reads.saturating_add(weight);
        } else if self.current.len() < COUNTERS {
            self.current.push(Counter { item, reads: weight, inherited: 0 });
        } else if let Some(least) = self.current.iter_mut().min_by_key(|counter| counter.reads) {
            *least =
                Counter { item, reads: least.reads.saturating_add(weight), inherited: least.reads };
        }
    }

    fn rotate_window(&mut self, now: Now) {
        let window = now.0 / WINDOW_S;
        if window > self.window {
            let last = std::mem::take(&mut self.current);
            let last = if window == self.window + 1 { last } else { Vec::new() };
            *self = Self { window, last, ..Self::default() };
        }
    }

    /// Reads a second in the last whole window. Items sampled only once are dropped as noise.
    pub fn rates(&mut self, now: Now) -> impl Iterator<Item = (Item, f64)> {
        self.rotate_window(now);
        let sure =
            self.last.iter().map(|counter| (counter.item, counter.reads - counter.inherited));
        sure.filter(|(_, reads)| ![1, STRIDE].contains(reads))
            .map(|(item, reads)| (item, f64::from(reads) / f64::from(WINDOW_S)))
    }
}

#[cfg(test)]
mod tests {
    use tao_model::{Id, scramble};

    use super::*;

    #[test]
    fn an_item_with_a_tenth_of_the_reads_stands_alone_until_they_end() {
        let (mut keys, hot) = (HotKeys::default(), Item::Object(Id(7)));
        for n in (1..500_000).map(scramble) {
            keys.count_read(if n % 10 == 0 { hot } else { Item::Object(Id(n)) }, Now(100));
        }
        let rates: Vec<_> = keys.rates(Now(105)).collect();
        assert!(matches!(rates[..], [(item, 8500.0..11_500.0)] if item == hot), "{rates:?}");
        assert_eq!(keys.rates(Now(110)).count(), 0);
    }
}
