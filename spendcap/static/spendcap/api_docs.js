const docs = document.getElementById("docs");
// Left on, the validator would send the schema's address to swagger.io.
SwaggerUIBundle({ domNode: docs, url: docs.dataset.schema, validatorUrl: null });
