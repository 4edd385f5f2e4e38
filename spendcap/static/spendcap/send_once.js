// A double click sends a form once. The browser would drop the first answer, and with it
// anything that is shown only once, such as a key's secret.
{
  const PATIENCE = 10000; // milliseconds, after which another click is meant
  let sentAt = new WeakMap();
  addEventListener("pageshow", () => (sentAt = new WeakMap()));
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
    if (event.timeStamp - sentAt.get(form) < PATIENCE) event.preventDefault();
    else sentAt.set(form, event.timeStamp);
  });
}
