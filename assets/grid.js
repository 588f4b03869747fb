// Loads dash-ag-grid when the first grid is rendered, and defines the cell renderers of app/web/components/grid.py.
(() => {
  const BUNDLE_URL = "/_dash-component-suites/dash_ag_grid/dash_ag_grid.min.js";

  function loadGrid() {
    return new Promise((resolve, reject) => {
      const onload = () => {
        resolve({ default: window.dash_ag_grid.AgGrid });
        window.dash_ag_grid = { AgGrid }; // a different component type would remount the grid
      };
      document.head.append(Object.assign(document.createElement("script"), { src: BUNDLE_URL, onload, onerror: reject }));
    });
  }

  const LazyGrid = React.lazy(loadGrid);
  const AgGrid = (props) => React.createElement(React.Suspense, null, React.createElement(LazyGrid, props));
  AgGrid.dashRenderType = true;
  window.dash_ag_grid = { AgGrid };

  (window.dashAgGridComponentFunctions ??= {}).PageLink = ({ value, data, colDef }) => {
    const href = data?.[`${colDef.field}_url`];
    return href ? React.createElement(dash_core_components.Link, { href, setProps() {} }, value) : value;
  };
})();
