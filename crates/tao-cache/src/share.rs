//! Divides memory by max-min fairness: an arena may borrow idle memory until its owner needs it.

#[derive(Clone, Copy)]
pub struct Claim {
    pub share: f64,
    pub used_bytes: usize,
}

/// One claim that stands for several.
pub fn joint(claims: impl IntoIterator<Item = Claim>) -> Claim {
    claims.into_iter().fold(Claim { share: 0.0, used_bytes: 0 }, |sum, claim| Claim {
        share: sum.share + claim.share,
        used_bytes: sum.used_bytes + claim.used_bytes,
    })
}

/// The claim that is furthest beyond its share, and so must give way first.
pub fn greediest(claims: impl IntoIterator<Item = Claim>) -> Option<usize> {
    let used = claims.into_iter().enumerate().filter(|(_, claim)| claim.used_bytes > 0);
    let level = |claim: &Claim| claim.used_bytes as f64 / claim.share;
    used.max_by(|(_, a), (_, b)| level(a).total_cmp(&level(b))).map(|(index, _)| index)
}

/// The most that claim `asker` could grow to without becoming the greediest of a full budget.
pub fn allowance(budget_bytes: usize, claims: &[Claim], asker: usize) -> usize {
    // Raise `level`, the bytes per share, until it settles. A claim below the level keeps only what
    // it uses, which leaves more for the other claims.
    let mut level = 0.0;
    loop {
        let (mut free, mut shares) = (budget_bytes as f64, 0.0);
        for (index, claim) in claims.iter().enumerate() {
            if index != asker && claim.used_bytes as f64 <= level * claim.share {
                free -= claim.used_bytes as f64;
            } else {
                shares += claim.share;
            }
        }
        if free / shares <= level {
            return (level * claims[asker].share) as usize;
        }
        level = free / shares;
    }
}

/// What an allocation of `bytes` really takes: allocators round up, in four steps per doubling.
pub fn allocated(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).clamp(8, 64 << 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(used: [usize; 3]) -> Vec<Claim> {
        [1.0, 1.0, 2.0]
            .into_iter()
            .zip(used)
            .map(|(share, used_bytes)| Claim { share, used_bytes })
            .collect()
    }

    #[test]
    fn idle_shares_go_to_whoever_asks() {
        assert_eq!(allowance(1000, &claims([0, 0, 0]), 0), 1000);
        assert_eq!(allowance(1000, &claims([0, 100, 300]), 0), 600);
    }

    #[test]
    fn borrowed_memory_can_be_claimed_back() {
        assert_eq!(allowance(1000, &claims([0, 400, 600]), 0), 250);
        assert_eq!(allowance(1000, &claims([0, 100, 900]), 0), 300);
        assert_eq!(greediest(claims([0, 400, 600])), Some(1));
    }
}
