// Requests. The token stays in this tab's storage and travels in a header, never in an address.

const PATIENCE_MS = 15000;

/** The answer as { value }, or as { error, status }, where status 0 means no contact. */
export async function get(route, parameters = {}) {
  const token = sessionStorage.getItem("token");
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  try {
    const response = await fetch(`api/${route}?${new URLSearchParams(given)}`, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const body = await response.json();
    return response.ok ? { value: body } : { error: body.error, status: response.status };
  } catch {
    return { error: "gapless ui does not answer. The page tries again by itself.", status: 0 };
  }
}

/** A header cannot hold every character, and no token has such a one. */
export function useToken(token) {
  sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));
}

export function forgetToken() {
  sessionStorage.removeItem("token");
}
