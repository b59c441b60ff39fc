//! `tao cluster check`: whether each database is fit for serving and for promotion.

use std::fmt::Write;
use std::time::Duration;

use anyhow::ensure;
use futures_util::future::join_all;
use tao_admin::{Purpose, Shortfall, Usage};
use tao_model::Layout;
use tao_model::layout::{CopyPlan, DatabasePlan};
use tao_store::{DatabaseUrl, StoreError, within};

use crate::output;

const TIMEOUT: Duration = Duration::from_secs(15);

/// One copy of a database, and what was found there.
struct Checked {
    title: String,
    is_replicated: bool,
    found: Result<Vec<Shortfall>, StoreError>,
}

async fn check_copy(
    user: &DatabaseUrl,
    layout: &Layout,
    plan: &DatabasePlan,
    copy: &CopyPlan,
) -> Checked {
    let users = layout.regions.iter().filter(|region| plan.copy_for(Some(region)).url == copy.url);
    let (leaders, is_replicated) =
        (users.map(|region| region.leaders.len()).sum(), plan.is_replicated());
    let usage = Usage { leaders, is_replicated, is_split: layout.databases.len() > 1 };
    let found = within(TIMEOUT, async {
        let url = user.sibling(&copy.url).map_err(|problem| StoreError::Refused(problem.into()))?;
        tao_admin::check(&url, usage).await
    });
    let title = format!("database {} in {} ({})", plan.name, copy.region, copy.url);
    Checked { title, is_replicated, found: found.await }
}

/// Without a layout, it checks `user`'s own database.
pub async fn run(user: &DatabaseUrl, layout: Option<&Layout>) -> anyhow::Result<()> {
    let checked = match layout.filter(|layout| layout.has_file()) {
        Some(layout) => {
            let copies = layout
                .databases
                .iter()
                .flat_map(|plan| plan.copies.iter().map(move |copy| (plan, copy)));
            join_all(copies.map(|(plan, copy)| check_copy(user, layout, plan, copy))).await
        }
        None => {
            let found = within(TIMEOUT, tao_admin::check(user, Usage::default())).await;
            vec![Checked { title: user.to_string(), is_replicated: false, found }]
        }
    };
    output::write(checked.iter().map(Checked::report).collect::<String>().as_bytes())?;
    let is_advice = |shortfall: &Shortfall| shortfall.purpose == Purpose::Advice;
    let is_fit =
        |copy: &Checked| copy.found.as_ref().is_ok_and(|found| found.iter().all(is_advice));
    ensure!(checked.iter().all(is_fit), "a database is not fit, or could not be checked");
    Ok(())
}

/// Fails if a primary is unfit for serving. An unreachable primary is ignored, because the caller
/// will report it with a better error.
pub async fn before_rebalance(user: &DatabaseUrl, layout: &Layout) -> anyhow::Result<()> {
    let primaries =
        layout.databases.iter().map(|plan| check_copy(user, layout, plan, plan.first()));
    let mut problems = Vec::new();
    for Checked { title, found, .. } in join_all(primaries).await {
        let found = found.into_iter().flatten().filter(|it| it.purpose == Purpose::Serving);
        problems.extend(found.map(|it| format!("in {title}, {} ({})", it.problem, it.remedy)));
    }
    ensure!(problems.is_empty(), "{}; nothing was changed", problems.join("; "));
    Ok(())
}

impl Checked {
    fn report(&self) -> String {
        let found = match &self.found {
            Ok(found) => found,
            Err(error) => return format!("{}: cannot be checked: {}\n", self.title, error.cause()),
        };
        let verdict =
            |purpose| if found.iter().any(|it| it.purpose == purpose) { "NOT fit" } else { "fit" };
        let mut text = format!("{}: {} for serving", self.title, verdict(Purpose::Serving));
        if self.is_replicated {
            _ = write!(text, ", {} for promotion", verdict(Purpose::Promotion));
        }
        for Shortfall { purpose, problem, remedy } in found {
            let label = match purpose {
                Purpose::Serving => "serving",
                Purpose::Promotion => "promotion",
                Purpose::Advice => "advice",
            };
            _ = write!(text, "\n  {label}: {problem}\n    {remedy}");
        }
        text + "\n"
    }
}
