// The monitor's routes, as docs/monitoring.md describes them.

/** @typedef {"tensor" | "context" | "pipeline" | "data" | "expert" | "islands"} Axis */

/**
 * @typedef {object} Status
 * @property {string} name
 * @property {string} family
 * @property {number} parameters
 * @property {string} device
 * @property {string} precision
 * @property {Record<"world" | Axis, number>} layout
 * @property {string} state
 * @property {number} step
 * @property {number} steps
 * @property {number} elapsed_s
 * @property {number} skipped_steps
 * @property {number} unsaved_steps
 * @property {number} [checkpoint_step]
 * @property {number | null} [loss]
 * @property {number | null} [grad_norm]
 * @property {number | null} [eval_loss]
 * @property {number} [lr]
 * @property {number} [tokens_seen]
 * @property {number} [usual_step_s]
 * @property {number} [left_s]
 * @property {number} [since_step_s]
 * @property {number} [mfu]
 * @property {number} [peak_gib]
 * @property {number} [hash_checked_step]
 * @property {number | null} [balance_loss]
 * @property {number[]} [expert_layers]
 * @property {number[][]} [expert_tokens]
 * @property {number} [expert_step]
 */

/**
 * @typedef {object} Rank
 * @property {number} rank
 * @property {string} host
 * @property {number} local_rank
 * @property {string | null} gpu_uuid
 * @property {number} island
 * @property {number} stage
 * @property {number} data_rank
 * @property {number} tensor_rank
 * @property {number} context_rank
 * @property {number} expert_rank
 * @property {number | null} compute_ms
 * @property {number | null} data_ms
 * @property {number | null} slowdown
 * @property {string | null} cause
 * @property {string} [evidence]
 * @property {number | null} [expert_load]
 * @property {number} [temperature_c]
 * @property {number} [power_w]
 * @property {number} [clock_mhz]
 * @property {string[]} [throttle_reasons]
 */

/**
 * @typedef {object} Stragglers
 * @property {boolean} enabled
 * @property {boolean} pending
 * @property {number} step
 * @property {number[]} stragglers
 * @property {{slowdown: number, cause: string, evidence: string} | null} job
 * @property {Rank[]} ranks
 */

/**
 * @typedef {object} JobEvent
 * @property {string} event
 * @property {number} step
 * @property {number} time
 * @property {string} [message]
 * @property {string} [reason]
 * @property {number | null} [loss]
 * @property {number | null} [perplexity]
 * @property {number} [pairs]
 * @property {string} [set]
 */

/** @typedef {Record<"mean" | "min" | "max", (number | null)[]>} Series */
/** @typedef {Record<"loss" | "grad_norm" | "tokens_per_s" | "lr", Series>} Charted */
/** @typedef {`${string}/${string}`} MetricName as rewards/margins */
/** @typedef {Record<MetricName, Series> & {step: number[], loss: Series}} Curves */
/** @typedef {Charted & Curves & {metrics?: MetricName[], eval: Curves}} JobHistory */

export class HttpError extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * Stores the bearer token for this tab only.
 * @param {string} token
 */
export function storeToken(token) {
  sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));
}

/**
 * Paths are relative, so that the page works behind a proxy's prefix.
 * @param {"GET" | "POST"} method
 * @param {string} path
 */
export async function request(method, path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(10_000),
  });
  if (!response.ok) throw new HttpError(response.status, (await response.text()).trim());
  return response;
}

/**
 * @typedef {object} Snapshot
 * @property {Status} status
 * @property {Stragglers} stragglers
 * @property {JobEvent[]} events
 * @property {JobHistory} history
 * @property {boolean} readOnly whether the token is read-only
 */

/**
 * @param {boolean} latestOnly
 * @returns {Promise<Snapshot>}
 */
export async function snapshot(latestOnly) {
  const paths = ["status", "straggler", "events", latestOnly ? "history/latest" : "history"];
  const replies = await Promise.all(paths.map((path) => request("GET", path)));
  const [status, stragglers, events, history] = await Promise.all(replies.map((r) => r.json()));
  const readOnly = replies[0].headers.get("Braid-Access") === "read-only";
  return { status, stragglers, events, history, readOnly };
}
