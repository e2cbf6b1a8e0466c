// The page of one bridge or output in the config.

import { queryOf } from "./api.js";
import { Edits } from "./config_edits.js";
import { formulaList } from "./config_formulas.js";
import {
  entryLink,
  findByName,
  lockNote,
  readOnlyNotice,
  tabs,
  workerOf,
  yamlLink,
} from "./config_parts.js";
import { deviceLock, lockedBridgeKeys, outputLock } from "./config_rights.js";
import { listsOf, tagTable } from "./config_tags.js";
import { h, patch } from "./dom.js";
import { schemaForm } from "./form.js";
import { formatCount, formatInteger } from "./format.js";
import { icon } from "./icons.js";
import { breadcrumbs, button, emptyState, heading, notice, panel } from "./parts.js";
import { reports } from "./reports.js";
import { asMapping, isMapping, settingText, valueAt } from "./settings.js";
import { linkedCard } from "./status.js";

/** @typedef {import("./config_edits.js").Page} Page */
/**
 * A bridge or output that is being edited.
 * @typedef {object} Entry
 * @property {Edits} edits
 * @property {import("./edit.js").ConfigEdit} edit
 * @property {string[]} path
 * @property {Settings} inherited The keys of a bridge's template.
 * @property {FormSchemas["protocols"][string]} [protocol]
 */

/** These have a form or a tab of their own, or cannot change without the rest. */
const NOT_IN_SETTINGS = ["protocol", "connection", "tags", "computed", "alarms", "template"];

/**
 * Returns the schema with a template's values as its defaults.
 * @param {JsonSchema} schema
 * @param {Setting} inherited
 * @returns {JsonSchema}
 */
function inheriting(schema, inherited) {
  if (inherited === undefined) return schema;
  if (!schema.properties || !isMapping(inherited)) return { ...schema, default: inherited };
  const properties = Object.entries(schema.properties).map(([key, each]) => [
    key,
    inheriting(each, valueAt(inherited, [key])),
  ]);
  const required = schema.required?.filter((key) => !Object.hasOwn(inherited, key));
  return { ...schema, properties: Object.fromEntries(properties), required };
}

/**
 * Panels with a form each. A form's keys are below the entry, or below its `key`.
 * @param {Entry} entry
 * @param {{title: string, schema: JsonSchema, key?: string, lock?: string, options?: Parameters<typeof schemaForm>[2]}[]} parts
 * @returns {Page}
 */
function formPanels({ edits, edit, path, inherited }, parts) {
  const forms = parts.map(({ title, schema, key, lock = "", options }) => {
    const at = key ? [...path, key] : path;
    /** @param {Settings} values */
    function oninput(values) {
      // Another form may have changed the keys that this one leaves out.
      const now = asMapping(edit.get(at));
      const others = Object.entries(now).filter(([name]) => options?.omit?.includes(name));
      const merged = { ...values, ...Object.fromEntries(others) };
      edits.set(edit, at, key && !Object.keys(merged).length ? undefined : merged);
    }
    const own = Object.entries(asMapping(edit.get(at))).filter(
      ([name]) => !options?.omit?.includes(name),
    );
    const form = schemaForm(
      inheriting(schema, key ? inherited[key] : inherited),
      Object.fromEntries(own),
      {
        ...options,
        ...(lock && {
          locked: Object.fromEntries(
            Object.keys(schema.properties ?? {}).map((name) => [name, ""]),
          ),
        }),
        oninput,
      },
    );
    return {
      form,
      at,
      element: panel(
        title,
        h(
          "div.padded.stack",
          lockNote(lock),
          schema.properties ? form : h("p.hint", schema.description),
        ),
      ),
    };
  });
  return {
    content: forms.map(({ element }) => element),
    showProblems: (problems) =>
      forms.reduce((rest, { form, at }) => form.showProblems(rest, at), problems),
    focusProblem: () => forms.some(({ form }) => form.focusProblem()),
  };
}

/** @param {Entry} entry */
function bridgeSettings(entry) {
  const { edits, protocol } = entry;
  /** @param {string} section */
  const names = (section) => edits.entries(section).map(({ name }) => name);
  const options = {
    first: protocol ? ["location", "state", "read"] : ["location", "state"],
    omit: [...NOT_IN_SETTINGS, ...(entry.edit.get([...entry.path, "template"]) ? [] : ["vars"])],
    locked: lockedBridgeKeys(entry),
    suggestions: { model: names("models"), "write.from.0": names("outputs") },
  };
  return formPanels(entry, [
    ...(protocol
      ? [
          {
            title: "Connection",
            schema: protocol.connection,
            key: "connection",
            lock: deviceLock(entry),
          },
        ]
      : []),
    { title: "Bridge", schema: edits.schemas.bridge, options },
  ]);
}

/** @param {Entry} entry @param {string} tab @returns {Page} */
function bridgePage(entry, tab) {
  const { edits, edit, path } = entry;
  const template = edit.get([...path, "template"]);
  const source = edits.entries("templates").find(({ name }) => name === template);
  const inherited = asMapping(source?.edit.get(source.path));
  const protocolName = settingText(edit.get([...path, "protocol"]) ?? inherited.protocol);
  const { protocols } = edits.schemas;
  const bridge = {
    ...entry,
    inherited,
    protocol: Object.hasOwn(protocols, protocolName) ? protocols[protocolName] : undefined,
  };
  const titles = {
    "": "Settings",
    ...(bridge.protocol && { tags: "Tags" }),
    computed: "Computed tags",
    alarms: "Alarms",
  };
  const current = Object.hasOwn(titles, tab) ? tab : "";
  const page =
    current === "tags"
      ? tagTable(bridge)
      : current
        ? formulaList(bridge, current === "alarms" ? "alarms" : "computed")
        : bridgeSettings(bridge);
  const links = h("div");
  /** Only the gateway reads tag lists, so they are counted as lists. @param {string} key */
  function countOf(key) {
    const items = { ...asMapping(inherited[key]), ...asMapping(edit.get([...path, key])) };
    const [typed, lists] = [Object.keys(items).length, key === "tags" && listsOf(bridge).length];
    if (!lists) return formatInteger(typed);
    return `${typed ? `${formatInteger(typed)} + ` : ""}${formatCount(lists, "list")}`;
  }
  function render() {
    /** @param {string} key */
    const count = (key) => key && h("span.count", countOf(key));
    patch(
      links,
      tabs(
        "Parts of the bridge",
        Object.entries(titles).map(([key, title]) => [
          [title, count(key)],
          entryLink(path, key),
          key === current,
        ]),
      ),
    );
    page.render?.();
  }
  const content = [
    links,
    source &&
      notice(
        "neutral",
        `This bridge inherits from the template ${source.name}, which is changed in `,
        yamlLink(source.edit),
        ". What you set here overrides it.",
      ),
    protocolName &&
      !bridge.protocol &&
      notice(
        "uncertain",
        `No driver for ${protocolName} is installed, so its connection and tags can be changed only in `,
        yamlLink(edit),
        ".",
      ),
    h("fieldset.stack", { disabled: edits.isReadOnly(edit) }, page.content),
  ];
  return { ...page, content, render };
}

/** @param {Entry} entry @returns {Page} */
function outputPage(entry) {
  const { edits, edit, path } = entry;
  const type = settingText(edit.get([...path, "type"]));
  if (!Object.hasOwn(edits.schemas.outputs, type))
    return {
      content: notice(
        "uncertain",
        `No output of the type ${type} is installed, so this one can be changed only in `,
        yamlLink(edit),
        ".",
      ),
    };
  const page = formPanels(entry, [
    {
      title: `Settings for ${type}`,
      schema: edits.schemas.outputs[type],
      lock: outputLock(entry),
      options: { omit: ["type"] },
    },
  ]);
  return {
    ...page,
    content: h("fieldset.stack", { disabled: edits.isReadOnly(edit) }, page.content),
  };
}

/** @param {Entry} entry @returns {Page} */
function removedPage({ edits, edit, path }) {
  const keep = () => {
    edits.set(edit, path, valueAt(edit.saved.values, path));
    edits.rebuild();
  };
  const effect =
    path[0] === "outputs"
      ? "What it has not delivered yet will never reach its target."
      : "Its tags are then no longer read, and its held values are dropped.";
  return {
    content: h(
      "section.panel",
      emptyState(
        `${path[1]} is removed when you apply your changes`,
        h("p", effect),
        button("Keep it", keep),
      ),
    ),
  };
}

/** @param {Scope} scope @param {"bridges" | "outputs"} section @param {string} name @param {URLSearchParams} options */
export function entryView(scope, section, name, options) {
  const [state, tools] = [h("span.beside"), h("span.beside")];
  const noun = section === "bridges" ? "bridge" : "output";
  let wasFound = false;
  const { element } = new Edits(scope, (edits) => {
    const found = findByName(edits.entries(section), name);
    patch(tools);
    if (!found)
      return {
        content: h(
          "section.panel",
          emptyState(
            wasFound
              ? `The ${noun} ${name} has been removed`
              : `The config has no ${noun} of this name`,
            h("a", { href: `#/config/${section}` }, `Show all ${section}`),
          ),
        ),
      };
    wasFound = true;
    const entry = { edits, inherited: {}, ...found };
    const { edit, path } = entry;
    if (edit.get(path) === undefined) return removedPage(entry);
    const remove = () => {
      edits.set(edit, path, undefined);
      edits.rebuild();
      edits.apply();
    };
    patch(
      tools,
      !edits.isReadOnly(edit) &&
        !(section === "bridges" ? deviceLock : outputLock)(entry) &&
        button([icon("trash"), `Remove ${noun}…`], remove),
    );
    const page =
      section === "bridges" ? bridgePage(entry, options.get("tab") ?? "") : outputPage(entry);
    return { ...page, content: [edits.isReadOnly(edit) && readOnlyNotice(edit), page.content] };
  });
  let treeVersion = -1;
  scope.onTick(() => {
    if (treeVersion === reports.treeVersion) return;
    treeVersion = reports.treeVersion;
    const worker = workerOf([section, name]);
    const topics = h(
      "a.button",
      { href: `#/topics${queryOf({ bridge: worker.split("/")[1] })}` },
      "Topics",
    );
    patch(state, worker && [linkedCard("badge", worker), section === "bridges" && topics]);
  });
  const crumbs = breadcrumbs(
    ["Config", "#/config/bridges"],
    [section === "bridges" ? "Bridges" : "Outputs", `#/config/${section}`],
  );
  return [heading([crumbs, name], state, tools), element];
}
