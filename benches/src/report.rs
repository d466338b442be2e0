//! Taking figures several times, and printing them as a Markdown table.

use std::{num::NonZeroUsize, time::Duration};

use crate::Result;

pub(crate) struct Report {
    runs: NonZeroUsize,
    has_header: bool,
}

impl Report {
    pub(crate) fn new(runs: NonZeroUsize) -> Self {
        Self {
            runs,
            has_header: false,
        }
    }

    /// Prints a row for each work and unit in `rows`. `run` gives a figure for each of them, and
    /// its first call only warms up.
    pub(crate) fn measure<const N: usize>(
        &mut self,
        rows: [(&str, &str); N],
        mut run: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<()> {
        run()?;
        let runs = (0..self.runs.get())
            .map(|_| run())
            .collect::<Result<Vec<_>>>()?;
        if !std::mem::replace(&mut self.has_header, true) {
            println!(
                "| Work | Median of {} | Least | Most |\n|---|---|---|---|",
                self.runs
            );
        }
        for (index, (work, unit)) in rows.into_iter().enumerate() {
            let mut figures: Vec<_> = runs.iter().map(|figures| figures[index]).collect();
            figures.sort_by(f64::total_cmp);
            let last = figures.len() - 1;
            let median = figures[last / 2].midpoint(figures[last.div_ceil(2)]);
            println!(
                "| {work} | {median:.1} {unit} | {:.1} | {:.1} |",
                figures[0], figures[last]
            );
        }
        Ok(())
    }
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
