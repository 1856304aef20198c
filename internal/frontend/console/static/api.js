// Calls to /api/v1.

/** @typedef {{type: string, name: string, attributes: Record<string, any>}} Row */
/** @typedef {{items: Row[], total: number, next?: string}} Page */
/** @typedef {Record<string, string | number | boolean | string[] | undefined>} Query */

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {{message: string}} problem
   */
  constructor(status, problem) {
    super(problem.message);
    this.status = status;
  }
}

/** Sends "unauthorized" when a call needs a login that we lack. */
export const session = new EventTarget();

// Kept in memory only, so that no password reaches the browser's files.
let authorization = "";

/**
 * @param {string} user
 * @param {string} password
 */
export function useLogin(user, password) {
  authorization = "Basic " + btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
}

export const hasLogin = () => authorization !== "";

export function forgetLogin() {
  authorization = "";
}

/**
 * A name goes in the query, as `name`, with "-" in the path: browsers drop a
 * segment that is "..".
 * @param {string} method
 * @param {string} path
 * @param {Query} query
 * @param {Blob} [body]
 */
export async function request(method, path, query, body) {
  const url = new URL("api/v1/" + path, location.href);
  url.username = url.password = "";
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value !== undefined && value !== "") url.searchParams.append(name, String(value));
    }
  }
  const headers = { "Keelq-Csrf": "console", "X-Requested-With": "console", ...(authorization && { Authorization: authorization }) };
  const response = await fetch(url, { method, headers, body }).catch(() => {
    const advice = method === "GET" ? "check that it is running, with keelq status" : "look whether this was done before you repeat it";
    throw new ApiError(0, { message: `the queue manager does not answer; ${advice}` });
  });
  if (response.ok) return response;
  if (response.status === 401) session.dispatchEvent(new Event("unauthorized"));
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.error ?? { message: `the answer was ${response.status} ${response.statusText}` });
}

/**
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<any>}
 */
export const get = async (path, query = {}) => (await request("GET", path, query)).json();

/**
 * @param {string} method
 * @param {string} path
 * @param {Query} query
 * @param {object} [value]
 * @returns {Promise<any>}
 */
export async function send(method, path, query, value) {
  const response = await request(method, path, query, value && new Blob([JSON.stringify(value)], { type: "application/json" }));
  return response.status === 204 ? {} : response.json();
}
