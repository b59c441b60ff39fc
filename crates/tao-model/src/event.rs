//! Names for the servers' rare code paths, so that the simulation can check that it reaches them.

/// The log line on a rare path has the event as its name, as in
/// `tracing::debug!(name: Event::LeaseVoided.into_str(), "a lease is void")`. The name is not
/// printed, and the line's text is free to change.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumIter,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Event {
    // Writes.
    WriteBlockedByLock,
    DoubtfulCommitSucceeded,
    DoubtfulCommitFailed,
    ReceiptReplayed,
    EarlierIntentsMissing,
    IntentsRedelivered,
    PairsReconciled,
    // Commits.
    CommitWaitedForLock,
    CommitWaitedForIntents,
    CommitReplanned,
    YoungerAttemptAborted,
    AbandonedCommitFinished,
    AbandonedCommitUndone,
    // Jobs.
    EvictedWithWrite,
    TimerFired,
    PurgeFinished,
    JobTakenOver,
    // Caches.
    LeaseReplayed,
    LeaseVoided,
    ShardDropped,
    ReaderWaitedForChanges,
    SharedFetchTooOld,
    SubscriberFellOffFeed,
    TokenLost,
    // Regions.
    ReplicaAnswerAccepted,
    ReplicaAnswerOutdated,
    PrimaryTakenOver,
    PrimaryFenced,
    // Tiers.
    ReadPassedThrough,
    ShardFailedOver,
    HotShardCloned,
    LayoutAdopted,
    FollowerJoinedTier,
    WarmedFromPeers,
    ChunkCaughtUp,
}
