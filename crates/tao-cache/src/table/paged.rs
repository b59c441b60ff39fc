//! Divides a table into pages by linear hashing (Litwin, VLDB 1980).
//!
//! Each page is a small table of its own, so it grows, shrinks and is searched in a short time. As
//! the table grows, one page at a time is split, and the keys that leave it go to a new last page.
//! Pages are never merged. So a scan that visits the pages in order sees every key that stays in
//! the table, even if the table changes between two pages. It may see a key twice.

use tao_model::scramble;

pub trait Page {
    /// A page is split once the pages hold more than this many entries on average.
    const MEAN_LEN: usize;

    fn len(&self) -> usize;

    fn bytes(&self) -> usize;

    /// Moves the entries whose hash has `bit` set to a new page.
    fn split_off(&mut self, bit: u64) -> Self;
}

pub struct Paged<P> {
    pages: Vec<P>,
    len: usize,
    bytes: usize,
    draws: u64,
}

impl<P: Page + Default> Default for Paged<P> {
    fn default() -> Self {
        Self::starting_with(P::default())
    }
}

impl<P: Page> Paged<P> {
    /// `page` must be empty.
    pub fn starting_with(page: P) -> Self {
        Self { pages: vec![page], len: 0, bytes: 0, draws: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pages(&self) -> &[P] {
        &self.pages
    }

    /// The number of the page for a hash, which depends on the hash's low bits.
    #[inline]
    pub fn number(&self, hash: u64) -> usize {
        let mask = self.pages.len().next_power_of_two() - 1;
        let number = hash as usize & mask;
        if number < self.pages.len() { number } else { number & mask >> 1 }
    }

    #[inline]
    pub fn page(&self, hash: u64) -> &P {
        &self.pages[self.number(hash)]
    }

    /// For changes that alter neither the page's length nor its size.
    #[inline]
    pub fn page_mut(&mut self, hash: u64) -> &mut P {
        let number = self.number(hash);
        &mut self.pages[number]
    }

    pub fn edit<R>(&mut self, hash: u64, change: impl FnOnce(&mut P) -> R) -> R {
        let result = self.edit_page(self.number(hash), change);
        if self.len > self.pages.len() * P::MEAN_LEN {
            let bit = 1 << self.pages.len().ilog2();
            let new = self.edit_page(self.pages.len() - bit, |page| page.split_off(bit as u64));
            (self.len, self.bytes) = (self.len + new.len(), self.bytes + new.bytes());
            self.pages.push(new);
        }
        result
    }

    pub fn edit_page<R>(&mut self, number: usize, change: impl FnOnce(&mut P) -> R) -> R {
        let page = &mut self.pages[number];
        let (len, bytes) = (self.len - page.len(), self.bytes - page.bytes());
        let result = change(page);
        (self.len, self.bytes) = (len + page.len(), bytes + page.bytes());
        result
    }

    /// Picks a page to evict from: the fuller of two that are drawn at random.
    pub fn victim(&mut self) -> usize {
        self.draws += 2;
        let [a, b] = [self.draws, self.draws + 1].map(|draw| self.number(scramble(draw)));
        let bit = 1 << self.pages.len().ilog2();
        let fullness = |number: usize| {
            // A page that has been split in this round receives half as many keys as the others.
            let is_split = number >= bit || number + bit < self.pages.len();
            self.pages[number].bytes() << u32::from(is_split)
        };
        if fullness(a) >= fullness(b) { a } else { b }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    impl Page for Vec<u64> {
        const MEAN_LEN: usize = 50;

        fn len(&self) -> usize {
            self.len()
        }

        fn bytes(&self) -> usize {
            8 * self.len()
        }

        fn split_off(&mut self, bit: u64) -> Self {
            self.extract_if(.., |hash| *hash & bit != 0).collect()
        }
    }

    #[test]
    fn pages_stay_small_and_a_scan_misses_nothing_while_they_split() {
        let (mut table, mut hashes) = (Paged::<Vec<u64>>::default(), (0..).map(scramble));
        let mut add = |table: &mut Paged<Vec<u64>>, count| {
            hashes.by_ref().take(count).for_each(|hash| table.edit(hash, |page| page.push(hash)));
        };
        add(&mut table, 5000);
        let (mut seen, mut number) = (BTreeSet::new(), 0);
        while let Some(page) = table.pages().get(number) {
            assert!(page.len() < 150);
            seen.extend(page.iter().copied());
            add(&mut table, 30);
            number += 1;
        }
        let first = || (0..5000).map(scramble);
        assert!(first().all(|hash| seen.contains(&hash) && table.page(hash).contains(&hash)));
        assert_eq!((table.len(), table.bytes()), (5000 + 30 * number, 8 * table.len()));
    }
}
