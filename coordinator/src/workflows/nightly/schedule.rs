//! When a night is due.

use anyhow::Result;
use chrono::{DateTime, NaiveDateTime, Utc};
use chrono_tz::{GapInfo, Tz};
use croner::Cron;
use primfleet_model::Millis;

pub struct Schedule {
    cron: Cron,
    zone: Tz,
}

impl Schedule {
    pub fn new(cron: &str, zone: &str) -> Result<Schedule> {
        Ok(Schedule { cron: cron.parse()?, zone: zone.parse()? })
    }

    /// The first scheduled time after `served`. A night serves every time up to its own start, so
    /// any number of missed times are one night.
    pub fn due(&self, served: Millis) -> Option<Millis> {
        let start = DateTime::from_timestamp((served / 1000) as i64, 0)?.with_timezone(&self.zone);
        // croner is given local times as if they were UTC. Given the real zone, it fires twice on a day
        // whose midnight is skipped for daylight saving.
        let next = |after: &DateTime<Utc>| self.cron.find_next_occurrence(after, false).ok();
        let local_times = std::iter::successors(next(&start.naive_local().and_utc()), next);
        // In a repeated hour, the next local time can be one that has passed.
        local_times
            .filter_map(|local| self.first_instant(local.naive_utc()))
            .find(|&time| time > served)
    }

    /// When the zone's clocks first show `local`, or move past it.
    fn first_instant(&self, local: NaiveDateTime) -> Option<Millis> {
        let shown = local.and_local_timezone(self.zone).earliest();
        let time = shown.or_else(|| GapInfo::new(&local, &self.zone)?.end)?;
        Some(time.timestamp_millis() as Millis)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn at(time: &str) -> Millis {
        DateTime::parse_from_rfc3339(time).unwrap().timestamp_millis() as Millis
    }

    fn in_budapest(cron: &str, served: &str) -> Option<Millis> {
        Schedule::new(cron, "Europe/Budapest").unwrap().due(at(served))
    }

    #[test]
    fn the_time_is_the_zones_in_summer_and_in_winter() {
        for (served, due) in [
            ("2026-01-10T12:00:00Z", "2026-01-11T03:00:00Z"),
            ("2026-07-10T12:00:00Z", "2026-07-11T02:00:00Z"),
            ("2026-07-11T02:00:00Z", "2026-07-12T02:00:00Z"),
            ("2026-07-11T01:59:59.999Z", "2026-07-11T02:00:00Z"),
        ] {
            assert_eq!(in_budapest("0 4 * * *", served), Some(at(due)));
        }
    }

    #[test]
    fn a_time_that_the_clocks_skip_comes_when_they_have() {
        let due = in_budapest("30 2 * * *", "2026-03-28T12:00:00Z");
        assert_eq!(due, Some(at("2026-03-29T03:00:00+02:00")));
    }

    #[test]
    fn a_time_that_the_clocks_repeat_comes_once() {
        let due = |served| in_budapest("30 2 * * *", served);
        assert_eq!(due("2026-10-24T12:00:00Z"), Some(at("2026-10-25T02:30:00+02:00")));
        for served in ["2026-10-25T02:30:00+02:00", "2026-10-25T02:10:00+01:00"] {
            assert_eq!(due(served), Some(at("2026-10-26T02:30:00+01:00")));
        }
    }

    #[test]
    fn a_day_that_never_comes_is_never_due() {
        assert_eq!(in_budapest("0 0 0 1 1 * 2020", "2026-01-01T00:00:00Z"), None);
    }

    #[test]
    fn a_daily_schedule_gives_a_night_a_day_in_any_zone() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let zones = ["UTC", "America/New_York", "Australia/Lord_Howe", "America/Santiago"];
        for (zone, hour) in zones.into_iter().flat_map(|zone| (0..4).map(move |hour| (zone, hour)))
        {
            let cron = format!("{} {hour} * * *", rng.random_range(0..60));
            let schedule = Schedule::new(&cron, zone).unwrap();
            let first = schedule.due(at("2026-01-01T12:00:00Z")).unwrap();
            // Each night starts up to two hours late.
            let late = |due, _| schedule.due(due + rng.random_range(0..7_200_000)).unwrap();
            assert_eq!((0..365).fold(first, late), first + 365 * 86_400_000, "{cron} in {zone}");
        }
    }
}
