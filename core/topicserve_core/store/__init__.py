"""The model store: numbered versions, their aliases, and the documents they were trained on.

    models/NAME/versions/3.json      the manifest; a version exists once this does
    models/NAME/bundles/ID/          what serving reads: ONNX, analysis and author index
    models/NAME/aliases/7.json       a log; its last entry says what is live
    training/NAME/checkpoints/ID/    weights to fine-tune from
    training/NAME/segments/          documents, shared between versions

Files are only ever created and deleted, so a reader never sees one change. Serving never reads
under training/.
"""
