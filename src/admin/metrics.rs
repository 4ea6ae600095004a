//! Prometheus metrics, read off a [`Report`] at each scrape. Every label comes from the config.

use prometheus::TextEncoder;
use prometheus::proto::{
    self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType,
};

use strum::VariantArray;

use super::Report;
use crate::counter::{BUCKET_MICROSECONDS, Histogram};
use crate::decide::{Outcome, Reason};
use crate::gate::RouteStatus;
use crate::keyset::{FilterStatus, SetStatus};
use crate::source::export::ExportStatus;

/// A name, its help text, and how to read its value. A name in `_total` is a counter's.
type Definition<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const PROCESS: &[Definition<Report>] = &[
    ("connections", "Open connections from clients.", |all| all.proxy.connections as f64),
    ("upstreams", "Addresses of the service.", |all| all.proxy.upstreams.total as f64),
    ("upstreams_up", "Addresses of the service that are healthy.", |all| all.proxy.upstreams.up as f64),
    ("cache_entries", "Entries in the cache.", |all| all.gate.cache.entries as f64),
    ("cache_size_bytes", "Memory that the cache's entries take.", |all| all.gate.cache.size_bytes as f64),
    ("cache_capacity_bytes", "Memory that the cache may take.", |all| all.gate.cache.capacity_bytes as f64),
    ("first_time_visitors_total", "Client addresses not seen in the last day or two.", |all| all.gate.first_time_visitors as f64),
];

#[rustfmt::skip]
const ROUTE: &[Definition<RouteStatus>] = &[
    ("audits_total", "Answerable misses that were checked against the service.", |route| (route.requests[&Reason::Audit] + route.requests[&Reason::Observe]) as f64),
    ("audit_mismatches_total", "Keys that the service found and the filter lacked.", |route| route.audit_mismatches as f64),
];

#[rustfmt::skip]
const SET: &[Definition<SetStatus>] = &[
    ("filter_negatives_total", "Plain lookups of a key that the filter lacked.", |set| set.tally.negatives.get() as f64),
    ("filter_false_positives_total", "Plain lookups that the filter passed and the service denied.", |set| set.tally.false_positives.get() as f64),
    ("filter_true_positives_total", "Plain lookups that the filter passed and the service found.", |set| set.tally.true_positives.get() as f64),
    ("filter_target_false_positive_ratio", "The configured false-positive rate.", |set| set.target_false_positive_ratio),
    ("rebuild_duration_seconds", "How long the last successful scan took.", |set| set.health.last_scan_seconds.unwrap_or_default()),
    ("set_scan_failing", "Whether the last scan failed.", |set| set.health.scan_error.is_some().into()),
    ("change_log_faulty", "Whether a change log is installed but cannot be used.", |set| set.health.tracking.as_ref().is_some_and(|tracking| tracking.change_log_fault.is_some()).into()),
];

#[rustfmt::skip]
const FILTER: &[Definition<FilterStatus>] = &[
    ("filter_estimated_false_positive_ratio", "The false-positive rate that the filter's contents imply.", |filter| filter.estimated_false_positive_ratio),
    ("filter_fill_ratio", "The share of bits, counters or slots in use.", |filter| filter.fill_ratio),
    ("filter_saturation_ratio", "Keys divided by capacity.", |filter| filter.saturation_ratio),
    ("filter_keys", "Keys in the filter.", |filter| filter.keys as f64),
    ("filter_capacity_keys", "Keys at which the filter reaches its target rate.", |filter| filter.capacity_keys as f64),
    ("filter_size_bytes", "Memory that the filter takes.", |filter| filter.size_bytes as f64),
    ("filter_recommended_capacity_keys", "The current keys, with headroom.", |filter| filter.recommended_capacity_keys as f64),
    ("filter_recommended_size_bytes", "Memory that the current keys need, with headroom.", |filter| filter.recommended_size_bytes as f64),
    ("rebuild_last_success_timestamp_seconds", "When the scan behind the filter began.", |filter| filter.scanned_timestamp_seconds),
];

#[rustfmt::skip]
const EXPORT: &[Definition<ExportStatus>] = &[
    ("export_shrunk", "Whether the export is much smaller than an earlier one.", |export| export.is_shrunk.into()),
    ("export_age_seconds", "Time since the export was modified.", |export| export.age_seconds),
    ("learned_keys", "Keys written through the proxy that no export has settled yet.", |export| export.learned_keys as f64),
    ("journal_failing", "Whether the journal of writes cannot be written.", |export| export.is_journal_failing.into()),
    ("unsettled_writes", "Writes that keep the set from answering, up to 20.", |export| export.unsettled_writes.len() as f64),
];

pub(super) fn render(report: &Report) -> String {
    let (mut page, Report { gate, proxy }) = (Page::default(), report);
    let (routes, sets) = (
        gate.routes.iter().map(|route| (&*route.name, route)),
        gate.sets.iter().map(|report| (&*report.set.name, &report.set)),
    );

    page.family("build_info", "The running version.").sample(&[("version", gate.version)], 1.0);
    page.family("requests_total", "Requests, by what became of them and why.");
    for (route, requests) in
        routes.clone().map(|(name, route)| (name, &route.requests)).chain([("", &gate.unrouted)])
    {
        for (reason, count) in requests {
            page.sample(
                &[
                    ("route", route),
                    ("outcome", reason.outcome().label()),
                    ("reason", reason.label()),
                ],
                *count as f64,
            );
        }
    }
    page.family(
        "request_duration_seconds",
        "From a request's arrival until its response is written.",
    );
    Outcome::ALL
        .iter()
        .zip(&proxy.latency)
        .for_each(|(outcome, latency)| page.histogram(("outcome", outcome.label()), latency));
    page.family("upstream_errors_total", "Requests to which the service gave no whole response.");
    proxy
        .upstream_errors
        .iter()
        .for_each(|(kind, count)| page.sample(&[("kind", kind)], *count as f64));
    page.family("config_reloads_total", "Reloads of the configuration.");
    page.choices(
        None,
        "result",
        [("success", proxy.reloads as f64), ("failure", proxy.failed_reloads as f64)],
    );
    for (name, help, read) in PROCESS {
        page.family(name, help).sample(&[], read(report));
    }

    page.table(ROUTE, "route", routes.clone());
    page.family("route_state", "1 for the state that the route is in.");
    routes.for_each(|(name, route)| {
        page.one_of(("route", name), "state", Some(route.state));
    });

    page.table(SET, "set", sets.clone());
    let (no_filter, no_export) = (FilterStatus::default(), ExportStatus::default());
    page.table(
        FILTER,
        "set",
        sets.clone().map(|(name, set)| (name, set.filter.as_ref().unwrap_or(&no_filter))),
    );
    page.table(
        EXPORT,
        "set",
        gate.sets
            .iter()
            .map(|report| (&*report.set.name, report.export.as_ref().unwrap_or(&no_export))),
    );
    page.family("rebuilds_total", "Scans of the source.");
    for (name, SetStatus { health, .. }) in sets.clone() {
        page.choices(
            Some(("set", name)),
            "result",
            [("success", health.scans as f64), ("failure", health.failed_scans as f64)],
        );
    }
    page.family("set_state", "1 for the state that the set is in.");
    for (name, set) in sets.clone() {
        page.one_of(("set", name), "state", Some(set.state));
    }
    page.family("set_tracking", "1 for the way in which the source's changes are followed.");
    for (name, set) in sets.clone() {
        let used = set.health.tracking.as_ref().map(|tracking| tracking.method);
        page.one_of(("set", name), "method", used);
    }
    page.family("barrier_wait_seconds", "How long misses waited for the source.");
    sets.for_each(|(name, set)| page.histogram(("set", name), &set.tally.barrier_waits));
    page.encode()
}

#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn table<'a, T: 'a>(
        &mut self,
        definitions: &[Definition<T>],
        label: &str,
        rows: impl Iterator<Item = (&'a str, &'a T)> + Clone,
    ) {
        for (name, help, read) in definitions {
            self.family(name, help);
            rows.clone().for_each(|(row_name, row)| self.sample(&[(label, row_name)], read(row)));
        }
    }

    fn choices<const N: usize>(
        &mut self,
        owner: Option<(&str, &str)>,
        label: &str,
        values: [(&str, f64); N],
    ) {
        for (choice, value) in values {
            self.sample(&owner.into_iter().chain([(label, choice)]).collect::<Vec<_>>(), value);
        }
    }

    /// A sample for each variant: 1 for the one that holds, and 0 for the others.
    fn one_of<T>(&mut self, owner: (&str, &str), label: &str, holds: Option<T>)
    where
        T: VariantArray + Copy + PartialEq + Into<&'static str>,
    {
        for variant in T::VARIANTS {
            self.sample(&[owner, (label, (*variant).into())], (Some(*variant) == holds).into());
        }
    }

    /// The samples that follow belong to it.
    fn family(&mut self, name: &str, help: &str) -> &mut Self {
        let mut family = MetricFamily::default();
        family.set_name(format!("bloomgate_{name}"));
        family.set_help(help.into());
        family.set_field_type(if name.ends_with("_total") {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        self.0.push(family);
        self
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: f64) {
        // The encoder reads the one that the family's type names.
        let (mut counter, mut gauge, metric) =
            (Counter::default(), Gauge::default(), self.metric(labels));
        counter.set_value(value);
        gauge.set_value(value);
        metric.set_counter(counter);
        metric.set_gauge(gauge);
    }

    fn histogram(&mut self, label: (&str, &str), counts: &Histogram) {
        let (mut histogram, mut total) = (proto::Histogram::default(), 0);
        let buckets = BUCKET_MICROSECONDS.iter().zip(&counts.buckets).map(|(bound, count)| {
            let mut bucket = Bucket::default();
            total += count.get();
            bucket.set_upper_bound(*bound as f64 / 1e6);
            bucket.set_cumulative_count(total);
            bucket
        });
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(counts.buckets.iter().map(|count| count.get()).sum());
        histogram.set_sample_sum(counts.nanoseconds.get() as f64 / 1e9);
        self.metric(&[label]).set_histogram(histogram);
        self.latest().set_field_type(MetricType::HISTOGRAM);
    }

    fn metric(&mut self, labels: &[(&str, &str)]) -> &mut Metric {
        let pairs = labels.iter().map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        });
        self.latest().mut_metric().push_mut(Metric::from_label(pairs.collect()))
    }

    fn latest(&mut self) -> &mut MetricFamily {
        self.0.last_mut().expect("a family comes first")
    }

    fn encode(mut self) -> String {
        self.0.retain(|family| !family.get_metric().is_empty());
        // The default registry holds only the process's own metrics.
        self.0.extend(prometheus::gather());
        TextEncoder::new().encode_to_string(&self.0).expect("every family has a name and a sample")
    }
}
