// What the worklist shows. It is kept in memory alone, since an address or the browser's storage
// would keep a patient's identifiers after the tab is closed.

import { keyEvents } from "../api/key.js";
import { FIRST_PAGE } from "../api/search.js";

export const NO_FILTERS = {
  text: "",
  days: "",
  from: "",
  to: "",
  task: "",
  status: "",
  verdict: "",
};

class WorklistState {
  filters = NO_FILTERS;
  /** While this is set, the list is of this patient, and the filters wait. */
  patientId = null;
  /** The exam that was opened from the list, to which the list returns. */
  openedId = null;
  #paths = [FIRST_PAGE];
  #patientPaths = [];

  /** The address of each page up to the one that is shown. */
  get paths() {
    return this.patientId ? this.#patientPaths : this.#paths;
  }

  setFilters(filters) {
    [this.filters, this.patientId, this.#paths] = [filters, null, [FIRST_PAGE]];
  }

  openPatient(patientId) {
    [this.patientId, this.openedId, this.#patientPaths] = [patientId, null, [FIRST_PAGE]];
  }

  /** Lets go of an erased patient, whom the search box may hold. */
  forgetPatient() {
    this.setFilters({ ...this.filters, text: "" });
  }
}

export const worklistState = new WorklistState();

keyEvents.addEventListener("change", () => worklistState.setFilters(NO_FILTERS));
