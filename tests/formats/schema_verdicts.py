"""What becomes of each field of the schema, by message. `test_schema_audit.py` holds jcaffe to it."""

EFFECT = {
    "AccuracyParameter": "top_k axis ignore_label void_label",
    "AnnotatedDataParameter": "batch_sampler yolo_data_type yolo_data_jitter train_diffcult",
    "ChannelScaleParameter": "do_forward do_backward_feature do_backward_scale",
    "CombinedMarginParameter": "m1 m2 m3",
    "CorrelationParameter": "pad kernel_size max_displacement stride_1 stride_2 correlation_type",
    "CosinAddmParameter": "m",
    "FaceNormalizeParameter": "normalize_type bp_norm",
    "FlipParameter": "flip_width flip_height",
    "FlowWarpParameter": "fill_value",
    "LabelSpecificAddParameter": "bias bias_base bias_gamma bias_power bias_min bias_max iteration",
    "MarginInnerProductParameter": "num_output type weight_filler axis base gamma power iteration lambda_min",
    "ResampleParameter": "width height type antialias",
    "Yolov3Parameter": """
        num_class num object_scale class_scale coord_scale thresh anchors_scale biases mask use_logic_gradient
        use_focal_loss iou_loss iou_normalizer iou_thresh max_delta accumulate label_smooth_eps
    """,
    "AnnotatedDatum": "datum type annotation_group",
    "Annotation": "instance_id bbox",
    "AnnotationGroup": "group_label annotation",
    "BatchSampler": "use_original_image sampler sample_constraint max_sample max_trials",
    "DenseImageDataParameter": """
        source batch_size rand_skip shuffle new_height new_width is_color root_folder mirror crop_width crop_height
    """,
    "SegAccuracyParameter": "ignore_label reset",
    "DetectionEvaluateParameter": """
        num_classes background_label_id overlap_threshold evaluate_difficult_gt name_size_file
    """,
    "DistortionParameter": """
        brightness_prob brightness_delta contrast_prob contrast_lower contrast_upper hue_prob hue_delta saturation_prob
        saturation_lower saturation_upper random_order_prob
    """,
    "EmitConstraint": "emit_type emit_overlap",
    "ExpansionParameter": "prob max_expand_ratio",
    "MultiBoxLossParameter": """
        loc_loss_type conf_loss_type loc_weight num_classes share_location match_type overlap_threshold
        use_prior_for_matching background_label_id use_difficult_gt neg_pos_ratio neg_overlap code_type
        encode_variance_in_target map_object_to_agnostic ignore_cross_boundary_bbox bp_inside mining_type nms_param
        sample_size use_prior_for_nms
    """,
    "NormalizedBBox": "xmin ymin xmax ymax difficult",
    "ResizeParameter": "prob resize_mode height width pad_mode pad_value interp_mode",
    "SampleConstraint": """
        min_jaccard_overlap max_jaccard_overlap min_sample_coverage max_sample_coverage min_object_coverage
        max_object_coverage
    """,
    "Sampler": "min_scale max_scale min_aspect_ratio max_aspect_ratio",
    "ArgMaxParameter": "out_max_val top_k axis",
    "BNParameter": "bn_mode scale_filler shift_filler slope_filler bias_filler momentum eps frozen",
    "BatchNormParameter": """
        use_global_stats moving_average_fraction eps scale_bias scale_filler bias_filler use_weight_bias bias_term
        filler
    """,
    "BiasParameter": "axis num_axes filler",
    "BlobProto": "num channels height width data shape double_data raw_data_type raw_data",
    "BlobShape": "dim",
    "CenterLossParameter": "num_output center_filler axis",
    "ClipParameter": "min max",
    "ConcatParameter": "concat_dim axis",
    "ContrastiveLossParameter": "margin legacy_version",
    "ConvolutionParameter": """
        num_output bias_term pad kernel_size group stride weight_filler bias_filler pad_h pad_w kernel_h kernel_w
        stride_h stride_w axis dilation kernel_shape stride_shape pad_shape dilation_h dilation_w hole
    """,
    "CropParameter": "axis offset",
    "DataParameter": "source batch_size backend",
    "Datum": "channels height width data label float_data encoded",
    "DetectionOutputParameter": """
        num_classes share_location background_label_id nms_param code_type variance_encoded_in_target keep_top_k
        confidence_threshold objectness_score clip normalized_bbox group_by_classes
    """,
    "DropoutParameter": "dropout_ratio sample_weights_test scale_train",
    "DummyDataParameter": "data_filler num channels height width shape",
    "ELUParameter": "alpha lambda",
    "EltwiseParameter": "operation coeff",
    "EmbedParameter": "num_output input_dim bias_term weight_filler bias_filler",
    "ExpParameter": "base scale shift",
    "FillerParameter": "type value min max mean std sparse variance_norm",
    "FlattenParameter": "axis end_axis",
    "HDF5DataParameter": "source batch_size shuffle",
    "HDF5OutputParameter": "file_name",
    "HingeLossParameter": "norm",
    "ImageDataParameter": """
        source batch_size rand_skip shuffle new_height new_width is_color root_folder label_type ignore_label
    """,
    "InfogainLossParameter": "source axis",
    "InnerProductParameter": "num_output bias_term weight_filler bias_filler axis transpose normalize",
    "InputParameter": "shape",
    "InterpParameter": "height width zoom_factor shrink_factor pad_beg pad_end use_blob_size",
    "LRNParameter": "local_size alpha beta norm_region k",
    "LayerParameter": """
        name type bottom top loss_weight param blobs include exclude phase propagate_down transform_param loss_param
        accuracy_param argmax_param concat_param contrastive_loss_param convolution_param data_param dropout_param
        dummy_data_param eltwise_param exp_param hdf5_data_param hdf5_output_param hinge_loss_param image_data_param
        infogain_loss_param inner_product_param lrn_param memory_data_param mvn_param pooling_param power_param
        relu_param sigmoid_param softmax_param slice_param tanh_param threshold_param python_param prelu_param spp_param
        reshape_param log_param flatten_param reduction_param embed_param tile_param batch_norm_param elu_param
        bias_param scale_param input_param crop_param parameter_param recurrent_param swish_param clip_param
        permute_param octree_param bn_param center_loss_param detection_output_param interp_param mish_param norm_param
        normalize_bbox_param prior_box_param proposal_param psroi_pooling_param relu6_param relux_param reorg_param
        roi_pooling_param shuffle_channel_param smooth_l1_loss_param upsample_param yolo_detection_output_param
        margin_inner_product_param label_specific_add_param normalize_param channel_scale_param flip_param
        cosin_add_m_param combined_margin_param yolov3_param correlation_param flow_warp_param resample_param
        yolov3_detection_output_param split_param annotated_data_param detection_evaluate_param multibox_loss_param
        dense_image_data_param seg_accuracy_param window_data_param
    """,
    "LogParameter": "base scale shift",
    "LossParameter": "ignore_label normalize normalization balance_classes weight_by_label_freqs class_weighting",
    "MVNParameter": "normalize_variance across_channels eps",
    "MemoryDataParameter": "batch_size channels height width",
    "NetParameter": "name layers input input_dim force_backward state input_shape layer written_by",
    "NetState": "phase level stage",
    "NetStateRule": "phase min_level max_level stage not_stage",
    "NonMaximumSuppressionParameter": "nms_threshold top_k eta",
    "NormalizeParameter": "across_spatial scale_filler channel_shared eps",
    "OctreeParameter": """
        curr_depth full_octree batch_size is_adaptive mask content_flag tile_depth signal_channel adapt_depth
    """,
    "PReLUParameter": "filler channel_shared",
    "PSROIPoolingParameter": "spatial_scale output_dim group_size",
    "ParamSpec": "name share_mode lr_mult decay_mult",
    "ParameterParameter": "shape",
    "PermuteParameter": "order",
    "PoolingParameter": """
        pool kernel_size stride pad kernel_h kernel_w stride_h stride_w pad_h pad_w global_pooling round_mode
        kernel_shape stride_shape pad_shape kernel_size_3d stride_3d pad_3d ceil_mode torch_pooling avg_include_pad
    """,
    "PowerParameter": "power scale shift",
    "PriorBoxParameter": """
        min_size max_size aspect_ratio flip clip variance img_size img_h img_w step step_h step_w offset offset_h
        offset_w width height
    """,
    "ProposalParameter": "feat_stride base_size min_size ratio scale pre_nms_topn post_nms_topn nms_thresh",
    "PythonParameter": "layer param_str",
    "ROIPoolingParameter": "pooled_h pooled_w spatial_scale pooled_size",
    "ReLUParameter": "negative_slope",
    "ReLUXParameter": "negative_slope maximal_value",
    "RecurrentParameter": "num_output weight_filler bias_filler expose_hidden",
    "ReductionParameter": "operation axis coeff",
    "ReorgParameter": "stride reverse",
    "ReshapeParameter": "shape axis num_axes",
    "RunState": "seed key batches_read tests_done recent_losses carries solver_type batch_sizes fingerprint "
    "optimizer_state scores",
    "TestScore": "iteration net loss outputs",
    "SPPParameter": "pyramid_height pool",
    "ScaleParameter": "axis num_axes filler bias_term bias_filler",
    "ShuffleChannelParameter": "group",
    "SliceParameter": "slice_dim slice_point axis",
    "SmoothL1LossParameter": "sigma",
    "SoftmaxParameter": "axis",
    "SolverParameter": """
        train_net test_net test_iter test_interval base_lr display max_iter lr_policy gamma power momentum weight_decay
        stepsize snapshot snapshot_prefix solver_mode device_id test_compute_loss random_seed train_net_param
        test_net_param net net_param train_state test_state snapshot_after_train regularization_type solver_type delta
        test_initialization average_loss stepvalue clip_gradients iter_size snapshot_format rms_decay momentum2 type
        weights eval_type ap_version show_per_class_result plateau_winsize rampup_interval rampup_lr min_lr warmup_iter
        warmup_start_lr stagelr stageiter
    """,
    "SolverState": "iter learned_net history current_step minimum_loss iter_last_event run_state",
    "SwishParameter": "beta",
    "ThresholdParameter": "threshold",
    "TileParameter": "axis tiles",
    "TransformationParameter": """
        scale mirror crop_size mean_file mean_value force_color force_gray resize_param emit_constraint distort_param
        expand_param scale_factors crop_height crop_width
    """,
    "UnknownSetting": "path text",
    "UpsampleParameter": "scale scale_h scale_w pad_out_h pad_out_w upsample_h upsample_w",
    "V0LayerParameter": """
        name type num_output biasterm weight_filler bias_filler pad kernelsize group stride pool dropout_ratio
        local_size alpha beta source scale meanfile batchsize cropsize mirror k blobs blobs_lr weight_decay rand_skip
        det_fg_threshold det_bg_threshold det_fg_fraction det_context_pad det_crop_mode new_height new_width
        shuffle_images concat_dim hdf5_output_param
    """,
    "V1LayerParameter": """
        layer bottom top name type blobs blobs_lr weight_decay concat_param convolution_param data_param dropout_param
        hdf5_data_param hdf5_output_param image_data_param infogain_loss_param inner_product_param lrn_param
        pooling_param window_data_param power_param memory_data_param argmax_param eltwise_param threshold_param
        dummy_data_param accuracy_param hinge_loss_param relu_param slice_param include exclude mvn_param loss_weight
        transform_param tanh_param sigmoid_param softmax_param contrastive_loss_param exp_param loss_param param
        blob_share_mode
    """,
    "WindowDataParameter": """
        source scale batch_size fg_threshold bg_threshold fg_fraction context_pad crop_mode root_folder
    """,
    "YoloDetectionOutputParameter": "num_classes num_box confidence_threshold nms_threshold biases",
    "Yolov3DetectionOutputParameter": """
        num_classes num_box confidence_threshold nms_threshold biases anchors_scale mask
    """,
}

# By name, or with the layer that alone reads it, for any value but the one that changes nothing.
REFUSED = {
    "DataParameter": "scale mean_file crop_size mirror",
    "ImageDataParameter": "scale mean_file crop_size mirror",
    "WindowDataParameter": "mean_file mirror",
    "LayerParameter": "video_data_param unknown",
    "VideoDataParameter": "video_type device_id video_file skip_frames",
    "DetectionEvaluateParameter": "resize_param",
    "MultiBoxLossParameter": "do_neg_mining",
    "AnnotatedDataParameter": "difficult_label_warmup",
    "ChannelScaleParameter": "global_scale",
    "FaceNormalizeParameter": "fix_gradient",
    "ResizeParameter": "height_scale width_scale",
    "YoloDetectionOutputParameter": "coords",
    "Yolov3DetectionOutputParameter": "mask_group_num",
}

# By the reason why it cannot change the result.
INERT = {
    "It chooses the library that computes the same function.": {
        "NetParameter": "engine",
        "LayerParameter": "engine",
        "SolverParameter": "engine",
        "ConvolutionParameter": "engine",
        "PoolingParameter": "engine",
        "SPPParameter": "engine",
        "InnerProductParameter": "engine",
        "BatchNormParameter": "engine",
        "LRNParameter": "engine",
        "SoftmaxParameter": "engine",
        "DropoutParameter": "engine",
        "ReLUParameter": "engine",
        "SigmoidParameter": "engine",
        "TanHParameter": "engine",
        "ConcatParameter": "engine",
        "EltwiseParameter": "engine",
        "BNParameter": "engine",
        "MishParameter": "engine",
        "SplitParameter": "engine",
    },
    "It chooses an algorithm, or how memory, threads and messages are used.": {
        "NetParameter": """
            default_conv_algos_override default_cudnn_math_override reduce_buckets eltwise_mem_sharing mem_param
        """,
        "MemoryOptimizationParameter": "optimize_train optimize_test exclude_blob",
        "LayerParameter": "cudnn_math_override",
        "SolverParameter": "layer_wise_reduce richness",
        "TransformationParameter": "use_gpu_transform",
        "DataParameter": "prefetch threads parser_threads cache precache",
        "ImageDataParameter": "threads cache precache",
        "WindowDataParameter": "cache_images",
        "ConvolutionParameter": "force_nd_im2col cudnn_convolution_algo_seeker conv_algos_override conv_algorithm",
        "ReLUParameter": "fuse",
        "EltwiseParameter": "stable_prod_grad",
        "PythonParameter": "share_in_parallel",
    },
    "It changes only the rounding, which `precision=` sets here.": {
        "NetParameter": """
            default_forward_type default_backward_type default_forward_math default_backward_math global_grad_scale
            global_grad_scale_adaptive
        """,
        "LayerParameter": "forward_type backward_type forward_math backward_math",
        "SolverParameter": "solver_data_type",
    },
    "It concerns a log, a window or a file on the side, from which nothing is computed.": {
        "NetParameter": "debug_info",
        "LayerParameter": "debug",
        "RecurrentParameter": "debug_info",
        "SolverParameter": "debug_info snapshot_diff store_blobs_in_old_format",
        "BlobProto": "diff double_diff",
        "DetectionOutputParameter": "save_output_param visualize visualize_threshold save_file",
        "SaveOutputParameter": """
            output_directory output_name_prefix output_format label_map_file name_size_file num_test_image resize_param
        """,
        "AnnotatedDataParameter": "label_map_file",
        "YoloDetectionOutputParameter": "label_map_file",
    },
    "It has only one value.": {
        "AnnotatedDataParameter": "anno_type",
    },
    "Neither Caffe 1.0 nor the fork that has it ever reads it.": {
        "DataParameter": "rand_skip force_encoded_color",
        "OctreeParameter": "auto_pad dropout_depth dropout_ratio",
        "V0LayerParameter": "new_num new_channels",
        "CorrelationParameter": "do_abs",
        "ResampleParameter": "factor",
        "Yolov3Parameter": "noobject_scale",
        "SegAccuracyParameter": "metric",
        "WindowDataParameter": "crop_size",
    },
    "The bottom's shape says the same.": {
        "YoloDetectionOutputParameter": "side",
        "Yolov3Parameter": "side",
    },
    "The fork keeps it only in TRAIN, and asks for it only in TEST, if at all.": {
        "CombinedMarginParameter": "transform_test",
        "CosinAddmParameter": "transform_test",
        "LabelSpecificAddParameter": "transform_test",
    },
    "It belongs to a detection, or follows from the corners and the group.": {
        "NormalizedBBox": "label score size",
    },
    "The masks come from the caller's key, and are as random.": {
        "DropoutParameter": "random_seed",
    },
    "A definition imports nothing, so the class's name finds the layer. The pycaffe drop-in does import it.": {
        "PythonParameter": "module",
    },
    "The message is for users' scripts, and no net or solver holds one.": {
        "BlobProtoVector": "blobs",
        "LabelMap": "item",
        "LabelMapItem": "name label display_name",
    },
}
