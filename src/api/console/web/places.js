// The console's addresses. They are fragments, which a browser sends to no server.

export function addressOf(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${given && `?${given}`}`;
}

export const sandboxAddress = (id) => addressOf(["sandboxes", id]);
export const jobAddress = ({ project, job }) =>
  addressOf(["sandboxes"], { project, job, state: "all" });

// "#key=KEY" is short for "#/?key=KEY".
export function currentPlace() {
  const fragment = location.hash.slice(1).replace(/^key=/, "/?key=");
  const [path, ...query] = fragment.split("?");
  return {
    path: path.split("/").filter(Boolean),
    query: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

// Changes the address without leaving the view.
export const remember = (path, query) => history.replaceState(null, "", addressOf(path, query));
