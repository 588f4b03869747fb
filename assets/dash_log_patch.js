// The only code that touches Dash's internal state.
//
// Dash 4.5 appends every change of a callback input to an undo history, even with show_undo_redo off, and every failed
// request to an error log, even without the debug UI. Neither has a limit, a setting or an API that clears it. A page
// polls several times a second for months, so both are emptied here. tests/browser/test_polling.py fails if that
// stops working.
setInterval(() => {
  for (const store of window.dash_stores ?? []) {
    const { history, error } = store.getState();
    for (const log of [history.past, error.backEnd, error.frontEnd]) log.length = 0;
  }
}, 2000);
