//! Prometheus metrics, read off a [`Status`] at each scrape. Every label comes from the config.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::decide::Reason;
use crate::gate::Status;
use crate::keyset::{FilterStatus, SetStatus};

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

/// A name, its help text, and how to read its value. A name in `_total` is a counter's.
type Definition<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const SET: &[Definition<SetStatus>] = &[
    ("filter_negatives_total", "Plain lookups of a key that the filter lacked.", |set| set.tally.negatives.get() as f64),
    ("filter_false_positives_total", "Plain lookups that the filter passed and the service denied.", |set| set.tally.false_positives.get() as f64),
    ("filter_true_positives_total", "Plain lookups that the filter passed and the service found.", |set| set.tally.true_positives.get() as f64),
    ("filter_target_false_positive_ratio", "The configured false-positive rate.", |set| set.target_false_positive_ratio),
];

#[rustfmt::skip]
const FILTER: &[Definition<FilterStatus>] = &[
    ("filter_estimated_false_positive_ratio", "The false-positive rate that the filter's contents imply.", |filter| filter.estimated_false_positive_ratio),
    ("filter_fill_ratio", "The share of bits, counters or slots in use.", |filter| filter.fill_ratio),
    ("filter_saturation_ratio", "Keys divided by capacity.", |filter| filter.saturation_ratio),
    ("filter_keys", "Keys in the filter.", |filter| filter.keys as f64),
    ("filter_capacity_keys", "Keys at which the filter reaches its target rate.", |filter| filter.capacity_keys as f64),
    ("filter_size_bytes", "Memory that the filter takes.", |filter| filter.size_bytes as f64),
    ("filter_recommended_size_bytes", "Memory that the current keys need, with headroom.", |filter| filter.recommended_size_bytes as f64),
];

pub fn render(status: &Status) -> String {
    let mut page = Page::default();
    page.family("requests_total", "Requests, by what became of them and why.");
    let routed = status.routes.iter().flat_map(|route| {
        route.requests.iter().map(|(reason, count)| (route.name.as_str(), *reason, *count))
    });
    for (route, reason, count) in routed.chain([
        ("", Reason::NoRoute, status.unrouted),
        ("", Reason::Unrecorded, status.unrecorded),
    ]) {
        let labels = [("route", route), ("outcome", reason.outcome()), ("reason", reason.label())];
        page.sample(&labels, count as f64);
    }
    page.family("audit_mismatches_total", "Keys that the service found and the filter lacked.");
    for route in &status.routes {
        page.sample(&[("route", &route.name)], route.audit_mismatches as f64);
    }
    page.table(SET, "set", status.sets.iter().map(|set| (&*set.name, set)));
    let no_filter = FilterStatus::default();
    let filters =
        status.sets.iter().map(|set| (&*set.name, set.filter.as_ref().unwrap_or(&no_filter)));
    page.table(FILTER, "set", filters);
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

    fn family(&mut self, name: &str, help: &str) {
        let mut family = MetricFamily::default();
        family.set_name(format!("bloomgate_{name}"));
        family.set_help(help.into());
        family.set_field_type(if name.ends_with("_total") {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        self.0.push(family);
    }

    /// Adds to the latest family.
    fn sample(&mut self, labels: &[(&str, &str)], value: f64) {
        let pairs = labels.iter().map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        });
        let mut metric = Metric::from_label(pairs.collect());
        // The encoder reads the one that the family's type names.
        let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        metric.set_counter(counter);
        metric.set_gauge(gauge);
        self.0.last_mut().expect("a family comes first").mut_metric().push(metric);
    }

    fn encode(mut self) -> String {
        self.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&self.0).expect("every family has a name and a sample")
    }
}
