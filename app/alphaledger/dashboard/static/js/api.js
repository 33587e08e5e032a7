// Calls to the JSON API. Paths are relative, so that the service may sit under a proxy's prefix.

import { token } from "./session.js";

const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /** `status` is 0 where nothing answered. The rest is as in the API's problem documents. */
  constructor(status, message, { code, field, errors = [{ message, field }] } = {}) {
    super(message);
    Object.assign(this, { status, code, errors });
  }

  /** Whether the same request may succeed later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** A query string of the values that are set. A list repeats its name. */
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

const silence = () => new ApiError(0, "the server did not answer");

function parsed(status, text, isJson = true) {
  let data;
  try {
    data = status === 204 || (!isJson && status < 300) ? text : JSON.parse(text);
  } catch {
    throw new ApiError(status === 413 ? 413 : 0, `an unreadable answer came back (${status})`);
  }
  if (status >= 300) throw new ApiError(status, data.detail ?? `the server answered ${status}`, data);
  return data;
}

/** Resolves to `{data, etag}`, or to null if the `etag` given is still current. */
export async function request(path, options = {}) {
  const { method, signal, etag, body, headers, text, anonymous, secret = token() } = options;
  if (!anonymous && !/^[ -~]+$/.test(secret ?? ""))
    throw new ApiError(401, "a token holds only plain letters, digits and signs");
  let response, content;
  try {
    response = await fetch(path, {
      method: method ?? (body ? "POST" : "GET"),
      body: body && JSON.stringify(body),
      headers: {
        ...(!anonymous && { Authorization: `Bearer ${secret}` }),
        ...(etag && { "If-None-Match": etag }),
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
      },
      cache: "no-store",
      signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), signal].filter(Boolean)),
    });
    if (response.status === 304) return null;
    content = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw silence();
  }
  signal?.throwIfAborted();
  return { data: parsed(response.status, content, !text), etag: response.headers.get("ETag") };
}

/** Posts a file, and resolves to `{data, status}`. Only XMLHttpRequest tells how far an upload has come. */
export function upload(path, content, { headers, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", path);
    for (const [name, value] of Object.entries({ Authorization: `Bearer ${token()}`, ...headers }))
      if (value) call.setRequestHeader(name, value);
    call.upload.onprogress = (event) => onProgress(event.loaded / (event.total || 1));
    call.onload = () => resolve(call);
    call.onerror = () => reject(silence());
    call.onabort = () => reject(signal.reason);
    signal?.addEventListener("abort", () => call.abort());
    call.send(content);
  }).then(({ status, responseText }) => ({ status, data: parsed(status, responseText) }));
}

export const get = async (path, signal) => (await request(path, { signal })).data;

/** The items of every page of a list. */
export async function everything(path, signal, filters = {}) {
  const items = [];
  let cursor;
  do {
    const page = await get(path + query({ ...filters, limit: 1000, cursor }), signal);
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}
