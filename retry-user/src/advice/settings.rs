//! The remedies, in the words of a proxy's or a client's settings.

use retry_core::queue_model::{BUDGET, LOWER_CAP};

use super::inputs::Inputs;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Product {
    Nginx,
    Haproxy,
    Envoy,
    Grpc,
}

impl Product {
    pub const ALL: [Self; 4] = [Self::Nginx, Self::Haproxy, Self::Envoy, Self::Grpc];

    pub fn name(self) -> &'static str {
        ["nginx", "HAProxy", "Envoy", "gRPC"][self as usize]
    }

    /// For the one layer that is to retry: a low cap, and a budget or else a bound on what waits at the target.
    pub fn setting(self, inputs: &Inputs) -> String {
        let timeout_s = inputs.callers.iter().map(|it| it.timeout_s).fold(f64::INFINITY, f64::min);
        let (timeout_ms, waiting) =
            ((timeout_s * 100.0).round().max(1.0) * 10.0, (inputs.capacities_per_s[0] * timeout_s / 2.0).ceil());
        let (retries, percent) = (LOWER_CAP - 1, BUDGET * 100.0);
        match self {
            Self::Nginx => format!(
                "# In the location. nginx has no budget, so add max_conns={waiting} to the upstream's server.\n\
                 proxy_next_upstream error timeout http_503;\n\
                 proxy_next_upstream_tries {LOWER_CAP};\n\
                 proxy_read_timeout {timeout_ms}ms;"
            ),
            Self::Haproxy => format!(
                "# In the backend. HAProxy has no budget, so this bounds what waits.\n\
                 retries {retries}\n\
                 retry-on conn-failure 503\n\
                 timeout server {timeout_ms}ms\n\
                 timeout queue 10ms\n\
                 default-server maxconn {waiting}"
            ),
            Self::Envoy => format!(
                "# In the route, and in the cluster.\n\
                 retry_policy: {{retry_on: \"connect-failure,gateway-error\", num_retries: {retries}, per_try_timeout: {}s}}\n\
                 circuit_breakers:\n  \
                   thresholds: [{{max_requests: {waiting}, retry_budget: {{budget_percent: {{value: {percent}}}}}}}]",
                timeout_ms / 1e3
            ),
            Self::Grpc => format!(
                "{{\"methodConfig\": [{{\"name\": [{{}}], \"retryPolicy\": {{\"maxAttempts\": {LOWER_CAP}, \"initialBackoff\": \"0.1s\",\n  \
                 \"maxBackoff\": \"1s\", \"backoffMultiplier\": 2, \"retryableStatusCodes\": [\"UNAVAILABLE\"]}}}}],\n \
                 \"retryThrottling\": {{\"maxTokens\": 10, \"tokenRatio\": {BUDGET}}}}}"
            ),
        }
    }
}
