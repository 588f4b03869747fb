// Closes the modal of each button from build_close_button in app/web/components/dialogs.py.
addEventListener("click", ({ target }) => {
  const modalId = target.dataset?.closesModal;
  if (modalId) dash_clientside.set_props(modalId, { is_open: false });
});
