// What is typed in a list's boxes applies with the next filter, even one that is a link.
document.addEventListener("click", (event) => {
  const link = event.target.closest("#changelist-filter details a");
  const form = document.getElementById("changelist-search");
  if (!link || !form) return;
  const url = new URL(link.href);
  for (const box of form.elements) {
    if (box.type === "search" && box.value !== box.defaultValue) url.searchParams.set(box.name, box.value);
  }
  link.href = url;
});

// Empty boxes stay out of the address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id !== "changelist-search") return;
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
